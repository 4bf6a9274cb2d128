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

__kernel __attribute__((reqd_work_group_size(256, 1, 1)))
void ngb_matmul_6eccd5a5ce0c_0(
    __global char* work, __global const char* weights, __global const long* places, long step) {
  __global const float* p0 = (__global const float*)ngb_operand(places[step + 0]);
  __global const float* p1 = (__global const float*)ngb_operand(places[step + 1]);
  __global const float* p2 = (__global const float*)ngb_operand(places[step + 2]);
  __global float* p3 = (__global float*)(work + places[step + 3]);
  __global char* scratch = (__global char*)(work + places[step + 4]);
  __global long* fault = (__global long*)(work + places[step + 5]);
  __local float s0[1024] __attribute__((aligned(16)));
  long v0 = get_group_id(0);
  long v1 = get_local_id(0);
  unsigned int v2 = (unsigned int)v1;
  unsigned int v3 = v2 / 128u;
  long v4 = (long)v3;
  unsigned int v5 = v3 * 4294967168u;
  unsigned int v6 = v2 + v5;
  int v7 = (int)v6;
  long v8 = (long)v7;
  unsigned int v9 = (unsigned int)v8;
  long v10 = (long)v9;
  unsigned char v11 = v10 < 1l;
  long v12 = v11 ? v10 : 1l;
  unsigned int v13 = (unsigned int)v12;
  long v14 = (long)v13;
  unsigned int v15 = (unsigned int)v4;
  long v16 = (long)v15;
  __global const float* v17 = p0 + v16;
  float v18 = v17[0];
  unsigned int v19 = v15 * 8u;
  unsigned int v20 = (unsigned int)v14;
  unsigned int v21 = v20 * 4u;
  unsigned int v22 = v19 + v21;
  long v23 = (long)v22;
  __global const float* v24 = p1 + v23;
  float4 v25 = ((__global const float4*)v24)[0];
  float v26 = v18 * v25.x;
  float v27 = v18 * v25.y;
  float v28 = v18 * v25.z;
  float v29 = v18 * v25.w;
  __global const float* v30 = v17 + 2l;
  float v31 = v30[0];
  __global const float* v32 = v24 + 16l;
  float4 v33 = ((__global const float4*)v32)[0];
  float v34 = v31 * v33.x;
  float v35 = v31 * v33.y;
  float v36 = v31 * v33.z;
  float v37 = v31 * v33.w;
  float v38 = v26 + v34;
  float v39 = v27 + v35;
  float v40 = v28 + v36;
  float v41 = v29 + v37;
  __global const float* v42 = v17 + 4l;
  float v43 = v42[0];
  __global const float* v44 = v24 + 32l;
  float4 v45 = ((__global const float4*)v44)[0];
  float v46 = v43 * v45.x;
  float v47 = v43 * v45.y;
  float v48 = v43 * v45.z;
  float v49 = v43 * v45.w;
  float v50 = v38 + v46;
  float v51 = v39 + v47;
  float v52 = v40 + v48;
  float v53 = v41 + v49;
  __global const float* v54 = v17 + 6l;
  float v55 = v54[0];
  __global const float* v56 = v24 + 48l;
  float4 v57 = ((__global const float4*)v56)[0];
  float v58 = v55 * v57.x;
  float v59 = v55 * v57.y;
  float v60 = v55 * v57.z;
  float v61 = v55 * v57.w;
  float v62 = v50 + v58;
  float v63 = v51 + v59;
  float v64 = v52 + v60;
  float v65 = v53 + v61;
  unsigned int v66 = v2 * 4u;
  long v67 = (long)v66;
  __local float* v68 = s0 + v67;
  ((__local float4*)v68)[0] = (float4)(v62, v63, v64, v65);
  barrier(CLK_LOCAL_MEM_FENCE);
  unsigned int v69 = v3 * 4294966784u;
  unsigned int v70 = v66 + v69;
  int v71 = (int)v70;
  long v72 = (long)v71;
  __local float* v73 = s0 + v72;
  float4 v74 = ((__local float4*)v73)[0];
  __local float* v75 = v73 + 512l;
  float4 v76 = ((__local float4*)v75)[0];
  float v77 = v74.x + v76.x;
  float v78 = v74.y + v76.y;
  float v79 = v74.z + v76.z;
  float v80 = v74.w + v76.w;
  barrier(CLK_LOCAL_MEM_FENCE);
  unsigned long v81 = (unsigned long)v10;
  unsigned char v82 = v81 < 2ul;
  unsigned long v83 = (unsigned long)v16;
  unsigned char v84 = v83 < 1ul;
  unsigned char v85 = v82 & v84;
  long v86 = (long)v21;
  __global const float* v87 = p2 + v86;
  float4 v88 = ((__global const float4*)v87)[0];
  float v89 = v77 + v88.x;
  float v90 = v78 + v88.y;
  float v91 = v79 + v88.z;
  float v92 = v80 + v88.w;
  if (v85) {
    __global float* v93 = p3 + v86;
    ((__global float4*)v93)[0] = (float4)(v89, v90, v91, v92);
  }
}
