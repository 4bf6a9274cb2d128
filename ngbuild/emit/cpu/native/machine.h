/* Facts about the machine that the code runs on. */
#pragma once
#include <stdint.h>
#include <time.h>

/* How many CPUs the calling thread may run on. */
int ngb_allowed_cpus(void);

/* How many CPUs' worth of time the process's cgroups grant, rounded up, or INT_MAX. */
int ngb_cpu_quota(const char *membership_file, const char *cgroup_root);

static inline int64_t ngb_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}
