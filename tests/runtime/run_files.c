/* run_files LIBRARY FOLDER WEIGHTS INPUT_COUNT FILE...
 * Runs any model on files. Those of the outputs come last, and already have their sizes. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "interface.h"

int main(int argc, char **argv) {
    void *code = dlopen(argv[1], RTLD_NOW), *tensors[argc];
    if (!code) return puts(dlerror()), 1;
    const ngb_library *(*entry)(void);
    *(void **)&entry = dlsym(code, "ngb_library_1");
    for (int i = 5; i < argc; i++) {
        int file = open(argv[i], O_RDWR);
        size_t size = lseek(file, 0, SEEK_END);
        tensors[i - 5] = size ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : NULL;
    }
    ngb_model *model;
    ngb_status status = entry()->create(entry()->program, argv[2], argv[3], 0, &model);
    if (!status)
        status = entry()->run(model, 0, (const void **)tensors, tensors + atoi(argv[4]), NULL);
    entry()->destroy(model);
    puts(ngb_status_text(status));
    return status;
}
