#ifndef NGB_PRELUDE
#define NGB_PRELUDE
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

/* The sign bit marks a place in the weights. */
#define ngb_operand(at) ((at) < 0 ? weights + ((at) & LONG_MAX) : (__global const char*)work + (at))

/* A half may be pointed to, but not declared. Bytes may alias it. */
float ngb_from_half(ushort x) {
  uchar2 bytes = as_uchar2(x);
  return vload_half(0, (const half*)&bytes);
}
ushort ngb_to_half(float x) {
  uchar2 bytes;
  vstore_half_rte(x, 0, (half*)&bytes);
  return as_ushort(bytes);
}

#ifdef NGB_ROUGH_DIVISION
/* One step of Newton's method, which finds every result that a float can hold exactly. */
float ngb_refine(float x, float error) { return isfinite(error) && error != 0 ? x + error : x; }
float ngb_divide(float a, float b) { float q = a / b; return ngb_refine(q, fma(-q, b, a) / b); }
float ngb_sqrt(float a) { float r = sqrt(a); return ngb_refine(r, fma(-r, r, a) / (r + r)); }
#else
#define ngb_divide(a, b) ((a) / (b))
#define ngb_sqrt(a) sqrt(a)
#endif
#endif

__kernel __attribute__((reqd_work_group_size(128, 1, 1)))
void ngb_map_526d079d5abc_0(
    __global char* work, __global const char* weights, __global const long* places, long step) {
  __global const float* p0 = (__global const float*)ngb_operand(places[step + 0]);
  __global const float* p1 = (__global const float*)ngb_operand(places[step + 1]);
  __global float* p2 = (__global float*)(work + places[step + 2]);
  __global char* scratch = (__global char*)(work + places[step + 3]);
  __global long* fault = (__global long*)(work + places[step + 4]);
  long v0 = get_group_id(0);
  long v1 = get_local_id(0);
  unsigned int v2 = (unsigned int)v1;
  long v3 = (long)v2;
  unsigned long v4 = (unsigned long)v3;
  unsigned char v5 = v4 < 8ul;
  if (v5) {
    unsigned int v6 = (unsigned int)v3;
    long v7 = (long)v6;
    __global const float* v8 = p0 + v7;
    float v9 = v8[0];
    __global const float* v10 = p1 + v7;
    float v11 = v10[0];
    float v12 = v9 * v11;
    __global float* v13 = p2 + v7;
    v13[0] = v12;
  }
}
