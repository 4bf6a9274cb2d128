/* The thread pool. */
#pragma once
#include <stdbool.h>

#include "kernel.h"

#define NGB_MAX_THREADS 256

typedef struct {
    /* Each model is a user for its lifetime. The threads end with the last one. */
    void (*add_user)(void);
    void (*remove_user)(void);
    /* Take the pool, and return how many threads it offers, the caller among them. If another
     * caller has it, return 0 at once. */
    int (*acquire)(int threads);
    void (*release)(void);
    /* Run all tasks of a phase. Thread i uses `frames[i]`, and the caller is thread 0. */
    void (*run)(const ngb_phase *phase, void *const *arguments, ngb_frame *frames, int threads,
                bool backwards);
} ngb_pool;

/* Every library defines this, and the dynamic linker binds them all to the first definition. So a
 * process has one pool. The number changes when this file or kernel.h changes its layout. */
extern __attribute__((visibility("default"))) ngb_pool ngb_pool_1;
