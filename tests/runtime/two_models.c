/* Two models in one program, called rightly and wrongly. It is also compiled as C++. */
#include <assert.h>
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "net2_times_model.h"
#include "timer_model.h"

enum { LENGTH = 64, CALLERS = 4 };

static timer_model *divider;
static net2_times_model *multiplier;

static int count_threads(void) {
    int count = -2; /* for . and .. */
    DIR *tasks = opendir("/proc/self/task");
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}

static void *call_both(void *unused) {
    int64_t ids[LENGTH], scale[LENGTH], rows[LENGTH], scaled[LENGTH];
    const void *inputs[] = {ids, scale};
    void *outputs[] = {rows, scaled};
    for (int turn = 0; turn < 20; turn++) {
        for (int i = 0; i < LENGTH; i++) ids[i] = i + turn, scale[i] = 1 + i % 5;
        assert(timer_model_run(divider, inputs, outputs) == NGB_OK);
        for (int i = 0; i < LENGTH; i++) assert(scaled[i] == (3 * ids[i] + 1) / scale[i]);
        assert(net2_times_model_run(multiplier, inputs, outputs) == NGB_OK);
        for (int i = 0; i < LENGTH; i++) assert(scaled[i] == (3 * ids[i] + 1) * scale[i]);
    }
    return unused;
}

static void call_wrongly(const char *folder) {
    timer_model *none = divider;
    assert(timer_model_create("no such folder", 0, &none) == NGB_ERROR_WEIGHTS && !none);
    assert(timer_model_create(NULL, 0, &none) == NGB_ERROR_ARGUMENT);
    assert(timer_model_create(folder, -1, &none) == NGB_ERROR_ARGUMENT);
    assert(timer_model_create(folder, 0, NULL) == NGB_ERROR_ARGUMENT);
    assert(timer_model_threads(NULL) == 0);
    timer_model_destroy(NULL);

    int64_t ids[5] = {0, 1, 2, 100, 0}, scale[4] = {1, 1, 1, 0}, results[8];
    const void *inputs[] = {ids, scale}, *missing[] = {ids, NULL};
    const void *misaligned[] = {(char *)ids + 1, scale};
    void *outputs[] = {results, results + 4}, *overlapping[] = {results, results + 3};
    void *in_place[] = {results, scale}, *absent[] = {NULL, results};
    ngb_fault fault;
    assert(timer_model_run(NULL, inputs, outputs) == NGB_ERROR_ARGUMENT);
    assert(timer_model_run(divider, NULL, outputs) == NGB_ERROR_ARGUMENT);
    assert(timer_model_run(divider, inputs, NULL) == NGB_ERROR_ARGUMENT);
    assert(timer_model_run_variant(divider, 2, inputs, outputs, NULL) == NGB_ERROR_ARGUMENT);
    assert(timer_model_run_variant(divider, 1, missing, outputs, NULL) == NGB_ERROR_ARGUMENT);
    assert(timer_model_run_variant(divider, 1, misaligned, outputs, NULL) == NGB_ERROR_ARGUMENT);
    assert(timer_model_run_variant(divider, 1, inputs, absent, NULL) == NGB_ERROR_ARGUMENT);
    assert(timer_model_run_variant(divider, 1, inputs, overlapping, NULL) == NGB_ERROR_OVERLAP);
    assert(timer_model_run_variant(divider, 1, inputs, in_place, NULL) == NGB_ERROR_OVERLAP);
    assert(timer_model_run_variant(divider, 1, inputs, outputs, &fault) == NGB_ERROR_INDEX);
    assert(fault.value == 100 && fault.size == 100);
    ids[3] = 3;
    assert(timer_model_run_variant(divider, 1, inputs, outputs, NULL) == NGB_ERROR_DIVISION);
}

int main(int argc, char **argv) {
    int threads_before = count_threads();
    assert(argc == 3 && TIMER_MODEL_VARIANT_COUNT == 2 && TIMER_MODEL_INPUT_COUNT == 2);
    assert(!timer_model_input(0, 2) && !timer_model_output(-1, 0) && !timer_model_output(2, 0));
    const ngb_tensor *output = timer_model_output(1, 1);
    assert(output->dtype == NGB_INT64 && output->rank == 1);
    assert(output->shape[0] == 4 && output->size == 32 && !strcmp(output->name, "scaled"));
    fputs(timer_model_input(0, 0)->name, stdout);

    assert(timer_model_create(argv[1], 2, &divider) == NGB_OK);
    assert(net2_times_model_create(argv[2], 2, &multiplier) == NGB_OK);
    call_wrongly(argv[1]);
    call_both(NULL);
    assert(count_threads() == threads_before + timer_model_threads(divider) - 1); /* one pool */

    pthread_t callers[CALLERS];
    for (int i = 0; i < CALLERS; i++) pthread_create(&callers[i], NULL, call_both, NULL);
    for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
    timer_model_destroy(divider);
    net2_times_model_destroy(multiplier);
    return 0;
}
