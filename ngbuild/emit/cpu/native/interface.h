/* What a model's library offers to its callers. */
#ifndef NGB_INTERFACE_1
#define NGB_INTERFACE_1
#include <stdint.h>

typedef enum {
    NGB_OK = 0,
    NGB_ERROR_INDEX = 1,    /* an index pointed outside its tensor; the model stays usable */
    NGB_ERROR_DIVISION = 2, /* an integer was divided by zero; the model stays usable */
    NGB_ERROR_ARGUMENT = 3, /* a pointer is null or misaligned, or a number is out of range */
    NGB_ERROR_OVERLAP = 4,  /* an output shares memory with an input or another output */
    NGB_ERROR_MEMORY = 5,
    NGB_ERROR_WEIGHTS = 6, /* the weights file cannot be read, or has the wrong size */
    NGB_ERROR_CPU = 7      /* this machine lacks a feature that the code needs */
} ngb_status;

typedef struct ngb_model ngb_model;

/* Where a run stopped. After NGB_ERROR_INDEX, `value` missed an axis of length `size`. */
typedef struct {
    int64_t step, value, size;
} ngb_fault;

/* One phase of one step, in nanoseconds of CLOCK_MONOTONIC. */
typedef struct {
    int64_t step, phase, tasks, start, end;
} ngb_event;

/* `count` goes on rising when `events` is full. */
typedef struct {
    ngb_event *events;
    int64_t capacity, count;
} ngb_trace;

typedef struct ngb_library {
    const struct ngb_program *program;
    ngb_status (*create)(const struct ngb_program *program, const char *weights_path, int threads,
                         ngb_model **model);
    void (*destroy)(ngb_model *model);
    int (*threads)(const ngb_model *model);
    /* `fault` may be null. */
    ngb_status (*run)(ngb_model *model, int variant, const void *const *inputs,
                      void *const *outputs, ngb_fault *fault);
    /* For language bindings, which have checked their arrays: `boxes` are the inputs and then the
     * outputs, as objects that hold their data pointer `offset` bytes in. `trace` may be null. */
    ngb_status (*run_boxed)(ngb_model *model, int variant, const char *const *boxes, int offset,
                            ngb_fault *fault, ngb_trace *trace);
    int (*has_feature)(const char *name);
    const char *signature; /* JSON: per variant, the sizes in bytes of inputs and of outputs */
    const char *steps;     /* JSON: what each step does, for errors and profiles */
} ngb_library;

#endif
