/* A plan as tables, and the driver that walks them. ngbuild/ir/plan.py explains their meaning. */
#pragma once
#include "interface.h"
#include "kernel.h"

enum { NGB_ARENA, NGB_WEIGHTS, NGB_FIRST_ARGUMENT };

typedef struct {
    int64_t base, offset, stride, swing;
} ngb_address;

typedef enum { NGB_LAUNCH, NGB_COPY, NGB_LOOP } ngb_step_kind;

/* A copy's addresses are its source and target. A loop's are the bases of its body. */
typedef struct {
    ngb_step_kind kind;
    int32_t first_address, address_count;
    int32_t body_length; /* how many of the following steps a loop repeats */
    int64_t operand;     /* a kernel's number, a copy's size or a loop's count */
} ngb_step;

typedef struct {
    int64_t size, alignment;
} ngb_extent;

typedef struct {
    int64_t first_step, step_count, arena_size;
    const ngb_extent *extents; /* of the inputs, then of the outputs */
} ngb_routine;

typedef struct ngb_program {
    int variant_count, input_count, output_count;
    int64_t weights_size;
    const ngb_routine *variants;
    const ngb_step *steps;
    const ngb_address *addresses;
    const ngb_kernel *const *kernels; /* ends with null */
    const char *const *features;      /* ends with null */
} ngb_program;

#pragma GCC visibility push(hidden)
ngb_status ngb_create(const ngb_program *program, const char *folder, const char *weights_name,
                      int threads, ngb_model **model);
void ngb_destroy(ngb_model *model);
int ngb_threads(const ngb_model *model);
ngb_status ngb_run(ngb_model *model, int variant, const void *const *inputs, void *const *outputs,
                   ngb_fault *fault);
ngb_status ngb_run_boxed(ngb_model *model, int variant, const char *const *boxes, int offset,
                         ngb_fault *fault, ngb_trace *trace);
int ngb_has_feature(const char *name);
#pragma GCC visibility pop
