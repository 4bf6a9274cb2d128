/* Classify an image with an artifact named resnet18, without Python.
 *
 *     classify ARTIFACT_FOLDER IMAGE.bin
 *
 * IMAGE.bin holds the input tensor's raw bytes, as numpy's `tofile` writes them.
 */
#include <stdio.h>
#include <stdlib.h>

#include "resnet18_model.h"

static int read_exactly(const char *path, void *data, size_t size) {
    FILE *file = fopen(path, "rb");
    if (!file) return 0;
    int fits = fread(data, 1, size, file) == size && fgetc(file) == EOF;
    fclose(file);
    return fits;
}

static void print_best(const float *scores, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        if (scores[i] > scores[best]) best = i;
    printf("class %zu, score %.6g\n", best, scores[best]);
}

static ngb_status classify(const char *folder, const float *image, float *scores) {
    resnet18_model *model;
    ngb_status status = resnet18_model_create(folder, 0, &model);
    if (status != NGB_OK) return status;
    /* A service would keep the model, and call this from any number of threads. */
    const void *inputs[] = {image};
    void *outputs[] = {scores};
    status = resnet18_model_run(model, inputs, outputs);
    resnet18_model_destroy(model);
    return status;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s ARTIFACT_FOLDER IMAGE.bin\n", argv[0]);
        return 2;
    }
    const ngb_tensor *input = resnet18_model_input(0, 0), *output = resnet18_model_output(0, 0);
    float *image = malloc(input->size), *scores = malloc(output->size);
    int failed = 1;
    if (image && read_exactly(argv[2], image, input->size)) {
        ngb_status status = classify(argv[1], image, scores);
        failed = status != NGB_OK;
        if (failed) fprintf(stderr, "%s: %s\n", argv[1], ngb_status_text(status));
        else print_best(scores, output->size / sizeof *scores);
    } else {
        fprintf(stderr, "%s: cannot read %zu bytes for %s\n", argv[2], input->size, input->name);
    }
    free(image);
    free(scores);
    return failed;
}
