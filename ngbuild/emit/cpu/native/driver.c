/* Walk a plan's tables: one call per inference. */
#include "driver.h"

#include <string.h>

#include "machine.h"
#include "model.h"
#include "pool.h"

typedef struct {
    const ngb_model *model;
    ngb_frame *frames;
    int pooled; /* how many threads this run has from the pool; 0 until it holds the pool */
    ngb_fault *fault;
    ngb_trace *trace;
    int64_t clock; /* when the last event ended */
} inference;

static void record(inference *run, int64_t step, int64_t phase, int64_t tasks) {
    ngb_trace *trace = run->trace;
    int64_t start = run->clock;
    run->clock = ngb_nanoseconds();
    if (trace->count < trace->capacity)
        trace->events[trace->count] = (ngb_event){step, phase, tasks, start, run->clock};
    trace->count++;
}

/* A caller that finds the pool busy works alone, and asks again at its next phase. */
static void run_tasks(inference *run, const ngb_phase *phase, void *const *arguments,
                      bool backwards) {
    if (phase->count > 1 && run->model->threads > 1) {
        if (!run->pooled) run->pooled = ngb_pool_1.acquire(run->model->threads);
        if (run->pooled > 1) {
            ngb_pool_1.run(phase, arguments, run->frames, run->pooled, backwards);
            return;
        }
    }
    for (int64_t i = 0; i < phase->count; i++)
        phase->run(arguments, run->frames, backwards ? phase->count - 1 - i : i);
}

/* Report the fault of the lowest thread that has one, and clear them all. */
static ngb_status collect_fault(inference *run, int64_t step) {
    ngb_status status = NGB_OK;
    for (int thread = run->pooled ? run->pooled : 1; thread--;) {
        ngb_frame *frame = &run->frames[thread];
        if (!frame->fault) continue;
        status = (ngb_status)frame->fault;
        if (run->fault) *run->fault = (ngb_fault){step, frame->fault_value, frame->fault_size};
        frame->fault = 0;
    }
    return status;
}

static ngb_status launch(inference *run, int64_t step, const ngb_kernel *kernel,
                         void *const *arguments, bool backwards) {
    for (int64_t phase = 0; phase < kernel->phase_count; phase++) {
        run_tasks(run, &kernel->phases[phase], arguments, backwards);
        if (run->trace) record(run, step, phase, kernel->phases[phase].count);
    }
    return collect_fault(run, step);
}

static void resolve(const ngb_address *addresses, int count, void *const *bases, int64_t turn,
                    void **pointers) {
    for (int i = 0; i < count; i++) {
        const ngb_address *at = &addresses[i];
        int64_t offset = at->offset + turn * at->stride + turn % 2 * at->swing;
        pointers[i] = (void *)((uintptr_t)bases[at->base] + offset);
    }
}

static ngb_status run_steps(inference *run, int64_t first, int64_t count, void *const *bases,
                            bool backwards) {
    const ngb_program *program = run->model->program;
    ngb_status status = NGB_OK;
    for (int64_t number = first; number < first + count && !status; number++) {
        const ngb_step *step = &program->steps[number];
        const ngb_address *addresses = &program->addresses[step->first_address];
        void *pointers[step->address_count];
        resolve(addresses, step->address_count, bases, 0, pointers);
        switch (step->kind) {
        case NGB_LAUNCH:
            status = launch(run, number, program->kernels[step->operand], pointers, backwards);
            break;
        case NGB_COPY:
            memcpy(pointers[1], pointers[0], step->operand);
            if (run->trace) record(run, number, 0, 1);
            break;
        case NGB_LOOP:
            /* Odd turns take their tasks backwards. They then start on the weights that the turn
             * before read last, which are still in cache even if not all of them fit. */
            for (int64_t turn = 0; turn < step->operand && !status; turn++) {
                status = run_steps(run, number + 1, step->body_length, pointers, turn % 2);
                resolve(addresses, step->address_count, bases, turn + 1, pointers);
            }
            number += step->body_length;
            break;
        }
    }
    return status;
}

/* `bases` arrives with the arguments filled in. */
static ngb_status infer(ngb_model *model, int variant, void **bases, ngb_fault *fault,
                        ngb_trace *trace) {
    ngb_workspace *workspace = ngb_take_workspace(model);
    if (!workspace) return NGB_ERROR_MEMORY;
    bases[NGB_ARENA] = workspace->arena;
    bases[NGB_WEIGHTS] = model->weights;
    const ngb_routine *routine = &model->program->variants[variant];
    inference run = {model, workspace->frames, 0, fault, trace, trace ? ngb_nanoseconds() : 0};
    ngb_status status = run_steps(&run, routine->first_step, routine->step_count, bases, false);
    if (run.pooled) ngb_pool_1.release();
    ngb_return_workspace(model, workspace);
    return status;
}

static ngb_status check_arguments(void *const *arguments, const ngb_extent *extents, int inputs,
                                  int count) {
    for (int i = 0; i < count; i++) {
        uintptr_t start = (uintptr_t)arguments[i];
        if (!extents[i].size) continue;
        if (!start || start % extents[i].alignment) return NGB_ERROR_ARGUMENT;
        for (int j = 0; i >= inputs && j < i; j++) {
            uintptr_t other = (uintptr_t)arguments[j];
            if (extents[j].size && start < other + extents[j].size &&
                other < start + extents[i].size)
                return NGB_ERROR_OVERLAP;
        }
    }
    return NGB_OK;
}

ngb_status ngb_run(ngb_model *model, int variant, const void *const *inputs, void *const *outputs,
                   ngb_fault *fault) {
    if (!model) return NGB_ERROR_ARGUMENT;
    const ngb_program *program = model->program;
    int input_count = program->input_count, count = input_count + program->output_count;
    if (variant < 0 || variant >= program->variant_count) return NGB_ERROR_ARGUMENT;
    if ((input_count && !inputs) || (program->output_count && !outputs)) return NGB_ERROR_ARGUMENT;
    void *bases[NGB_FIRST_ARGUMENT + count], **arguments = bases + NGB_FIRST_ARGUMENT;
    for (int i = 0; i < count; i++)
        arguments[i] = i < input_count ? (void *)inputs[i] : outputs[i - input_count];
    ngb_status status =
        check_arguments(arguments, program->variants[variant].extents, input_count, count);
    return status ? status : infer(model, variant, bases, fault, NULL);
}

ngb_status ngb_run_boxed(ngb_model *model, int variant, const char *const *boxes, int offset,
                         ngb_fault *fault, ngb_trace *trace) {
    int count = model->program->input_count + model->program->output_count;
    void *bases[NGB_FIRST_ARGUMENT + count];
    for (int i = 0; i < count; i++)
        memcpy(&bases[NGB_FIRST_ARGUMENT + i], boxes[i] + offset, sizeof(void *));
    return infer(model, variant, bases, fault, trace);
}
