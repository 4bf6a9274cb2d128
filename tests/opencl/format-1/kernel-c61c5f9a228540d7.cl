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
void ngb_matmul_9711b87fec38_0(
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
  unsigned char v11 = v10 < 3l;
  long v12 = v11 ? v10 : 3l;
  unsigned int v13 = (unsigned int)v12;
  long v14 = (long)v13;
  unsigned int v15 = (unsigned int)v14;
  unsigned int v16 = v15 / 2u;
  unsigned int v17 = v16 * 8u;
  unsigned int v18 = (unsigned int)v4;
  unsigned int v19 = v17 + v18;
  long v20 = (long)v19;
  __global const float* v21 = p0 + v20;
  float v22 = v21[0];
  unsigned int v23 = v18 * 8u;
  unsigned int v24 = v15 * 4u;
  unsigned int v25 = v16 * 4294967288u;
  unsigned int v26 = v23 + v24;
  unsigned int v27 = v26 + v25;
  int v28 = (int)v27;
  long v29 = (long)v28;
  __global const float* v30 = p1 + v29;
  float4 v31 = ((__global const float4*)v30)[0];
  float v32 = v22 * v31.x;
  float v33 = v22 * v31.y;
  float v34 = v22 * v31.z;
  float v35 = v22 * v31.w;
  __global const float* v36 = v21 + 2l;
  float v37 = v36[0];
  __global const float* v38 = v30 + 16l;
  float4 v39 = ((__global const float4*)v38)[0];
  float v40 = v37 * v39.x;
  float v41 = v37 * v39.y;
  float v42 = v37 * v39.z;
  float v43 = v37 * v39.w;
  float v44 = v32 + v40;
  float v45 = v33 + v41;
  float v46 = v34 + v42;
  float v47 = v35 + v43;
  __global const float* v48 = v21 + 4l;
  float v49 = v48[0];
  __global const float* v50 = v30 + 32l;
  float4 v51 = ((__global const float4*)v50)[0];
  float v52 = v49 * v51.x;
  float v53 = v49 * v51.y;
  float v54 = v49 * v51.z;
  float v55 = v49 * v51.w;
  float v56 = v44 + v52;
  float v57 = v45 + v53;
  float v58 = v46 + v54;
  float v59 = v47 + v55;
  __global const float* v60 = v21 + 6l;
  float v61 = v60[0];
  __global const float* v62 = v30 + 48l;
  float4 v63 = ((__global const float4*)v62)[0];
  float v64 = v61 * v63.x;
  float v65 = v61 * v63.y;
  float v66 = v61 * v63.z;
  float v67 = v61 * v63.w;
  float v68 = v56 + v64;
  float v69 = v57 + v65;
  float v70 = v58 + v66;
  float v71 = v59 + v67;
  unsigned int v72 = v2 * 4u;
  long v73 = (long)v72;
  __local float* v74 = s0 + v73;
  ((__local float4*)v74)[0] = (float4)(v68, v69, v70, v71);
  barrier(CLK_LOCAL_MEM_FENCE);
  unsigned int v75 = v3 * 4294966784u;
  unsigned int v76 = v72 + v75;
  int v77 = (int)v76;
  long v78 = (long)v77;
  __local float* v79 = s0 + v78;
  float4 v80 = ((__local float4*)v79)[0];
  __local float* v81 = v79 + 512l;
  float4 v82 = ((__local float4*)v81)[0];
  float v83 = v80.x + v82.x;
  float v84 = v80.y + v82.y;
  float v85 = v80.z + v82.z;
  float v86 = v80.w + v82.w;
  barrier(CLK_LOCAL_MEM_FENCE);
  unsigned long v87 = (unsigned long)v10;
  unsigned char v88 = v87 < 4ul;
  long v89 = (long)v18;
  unsigned long v90 = (unsigned long)v89;
  unsigned char v91 = v90 < 1ul;
  unsigned char v92 = v88 & v91;
  long v93 = (long)v24;
  __global const float* v94 = p2 + v93;
  float4 v95 = ((__global const float4*)v94)[0];
  float v96 = v83 + v95.x;
  float v97 = v84 + v95.y;
  float v98 = v85 + v95.z;
  float v99 = v86 + v95.w;
  if (v92) {
    __global float* v100 = p3 + v93;
    ((__global float4*)v100)[0] = (float4)(v96, v97, v98, v99);
  }
}
