/* A loaded model, and the memory that each of its concurrent callers needs. */
#pragma once
#include <stdatomic.h>
#include <stddef.h>

#include "driver.h"

#define NGB_SPARE_WORKSPACES 64

typedef struct {
    char *arena;
    size_t size;        /* of the mapping that starts with this struct */
    ngb_frame frames[]; /* one per thread */
} ngb_workspace;

struct ngb_model {
    const ngb_program *program;
    void *weights;
    int threads;
    size_t arena_size, shared_size, local_size;
    /* Slots in place of a list with a lock, which a fork could leave locked. */
    ngb_workspace *_Atomic spare[NGB_SPARE_WORKSPACES];
};

/* Return a workspace that no other caller has, or null if memory has run out. */
ngb_workspace *ngb_take_workspace(ngb_model *model);
void ngb_return_workspace(ngb_model *model, ngb_workspace *workspace);
