"""What the OpenCL C of every kernel may refer to. Several sources can be joined end to end."""

# The runtime defines NGB_ROUGH_DIVISION for a device that cannot round `/` and sqrt correctly.
PRELUDE = """\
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

"""
