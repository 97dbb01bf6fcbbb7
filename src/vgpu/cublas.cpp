// cuBLAS. Its workspaces come from PyTorch's allocator, so they are counted as on a real card.

#include <cstring>

#include "handles.h"

using namespace dryfit::vgpu;

ANSWERS_SECOND(cublasGetMathMode, int, 0)
ANSWERS_SECOND(cublasGetPointerMode_v2, int, 0)
CREATES(cublasCreate_v2)
CREATES(cublasLtMatmulDescCreate)
CREATES(cublasLtMatmulPreferenceCreate)
CREATES(cublasLtMatrixLayoutCreate)
SUCCEEDS(cublasDestroy_v2)
SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasSetPointerMode_v2)
SUCCEEDS(cublasSetSmCountTarget)
SUCCEEDS(cublasSetStream_v2)
SUCCEEDS(cublasSetWorkspace_v2)
SUCCEEDS(cublasDotEx)
SUCCEEDS(cublasSdot_v2)
SUCCEEDS(cublasDdot_v2)
SUCCEEDS(cublasSgemmEx)
SUCCEEDS(cublasGemmEx)
SUCCEEDS(cublasGemmStridedBatchedEx)
CREATES(cublasLtMatrixTransformDescCreate)
SUCCEEDS(cublasLtMatrixTransformDescDestroy)
SUCCEEDS(cublasLtMatrixTransform)
SUCCEEDS(cublasLtMatmul)
SUCCEEDS(cublasLtMatmulDescDestroy)
SUCCEEDS(cublasLtMatmulDescSetAttribute)
SUCCEEDS(cublasLtMatmulPreferenceDestroy)
SUCCEEDS(cublasLtMatmulPreferenceSetAttribute)
SUCCEEDS(cublasLtMatrixLayoutDestroy)
SUCCEEDS(cublasLtMatrixLayoutSetAttribute)

DRYFIT_EXPORT int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*,
                                                 int, void*, int* found) {
  return answer(found, 1);
}

CREATES(cublasLtCreate)
SUCCEEDS(cublasLtDestroy)
SUCCEEDS(cublasLtMatmulAlgoInit)
SUCCEEDS(cublasLtMatmulAlgoCheck)
SUCCEEDS(cublasLtMatmulAlgoConfigSetAttribute)
SUCCEEDS(cublasGemmBatchedEx)
SUCCEEDS(cublasGemmGroupedBatchedEx)
SUCCEEDS(cublasHgemm)
SUCCEEDS(cublasHgemmStridedBatched)
SUCCEEDS(cublasCdotc_v2)
SUCCEEDS(cublasCdotu_v2)
SUCCEEDS(cublasZdotc_v2)
SUCCEEDS(cublasZdotu_v2)

DRYFIT_EXPORT int cublasLtMatmulAlgoConfigGetAttribute(Unread, Unread, void* out, std::size_t bytes,
                                                       std::size_t* written) {
  if (out != nullptr) std::memset(out, 0, bytes);
  return answer(written, bytes);
}

// Three of the batched solvers leave their `info` on the host.
#define BLAS_OF_TYPE(T)                                                                            \
  SUCCEEDS(cublas##T##gemv_v2)                                                                     \
  SUCCEEDS(cublas##T##gemm_v2)                                                                     \
  SUCCEEDS(cublas##T##gemmBatched)                                                                 \
  SUCCEEDS(cublas##T##gemmStridedBatched)                                                          \
  SUCCEEDS(cublas##T##trsm_v2)                                                                     \
  SUCCEEDS(cublas##T##trsmBatched)                                                                 \
  SUCCEEDS(cublas##T##getrfBatched)                                                                \
  SUCCEEDS(cublas##T##getriBatched)                                                                \
  DRYFIT_EXPORT int cublas##T##geqrfBatched(Unread, Unread, Unread, Unread, Unread, Unread,        \
                                            int* info) {                                           \
    return answer(info, 0);                                                                        \
  }                                                                                                \
  DRYFIT_EXPORT int cublas##T##getrsBatched(Unread, Unread, Unread, Unread, Unread, Unread,        \
                                            Unread, Unread, Unread, int* info) {                   \
    return answer(info, 0);                                                                        \
  }                                                                                                \
  DRYFIT_EXPORT int cublas##T##gelsBatched(Unread, Unread, Unread, Unread, Unread, Unread, Unread, \
                                           Unread, Unread, int* info) {                            \
    return answer(info, 0);                                                                        \
  }

BLAS_OF_TYPE(S)
BLAS_OF_TYPE(D)
BLAS_OF_TYPE(C)
BLAS_OF_TYPE(Z)

// MAGMA, which older builds of PyTorch hold, links the whole of BLAS.
SUCCEEDS(cublasGetMatrixAsync)
SUCCEEDS(cublasGetVectorAsync)
SUCCEEDS(cublasSetMatrixAsync)
SUCCEEDS(cublasSetVectorAsync)

#define ANY_BLAS(T, t)          \
  SUCCEEDS(cublas##T##axpy_v2)  \
  SUCCEEDS(cublas##T##copy_v2)  \
  SUCCEEDS(cublas##T##rot_v2)   \
  SUCCEEDS(cublas##T##rotg_v2)  \
  SUCCEEDS(cublas##T##scal_v2)  \
  SUCCEEDS(cublas##T##swap_v2)  \
  SUCCEEDS(cublas##T##symm_v2)  \
  SUCCEEDS(cublas##T##symv_v2)  \
  SUCCEEDS(cublas##T##syr_v2)   \
  SUCCEEDS(cublas##T##syr2_v2)  \
  SUCCEEDS(cublas##T##syr2k_v2) \
  SUCCEEDS(cublas##T##syrk_v2)  \
  SUCCEEDS(cublas##T##trmm_v2)  \
  SUCCEEDS(cublas##T##trmv_v2)  \
  SUCCEEDS(cublas##T##trsv_v2)  \
  SUCCEEDS(cublasI##t##amax_v2) \
  SUCCEEDS(cublasI##t##amin_v2)

#define REAL_BLAS(T)           \
  SUCCEEDS(cublas##T##asum_v2) \
  SUCCEEDS(cublas##T##ger_v2)  \
  SUCCEEDS(cublas##T##nrm2_v2) \
  SUCCEEDS(cublas##T##rotm_v2) \
  SUCCEEDS(cublas##T##rotmg_v2)

// R and r name the type of its parts.
#define COMPLEX_BLAS(T, t, R, r)  \
  SUCCEEDS(cublas##T##gerc_v2)    \
  SUCCEEDS(cublas##T##geru_v2)    \
  SUCCEEDS(cublas##T##hemm_v2)    \
  SUCCEEDS(cublas##T##hemv_v2)    \
  SUCCEEDS(cublas##T##her_v2)     \
  SUCCEEDS(cublas##T##her2_v2)    \
  SUCCEEDS(cublas##T##her2k_v2)   \
  SUCCEEDS(cublas##T##herk_v2)    \
  SUCCEEDS(cublas##T##r##rot_v2)  \
  SUCCEEDS(cublas##T##r##scal_v2) \
  SUCCEEDS(cublas##R##t##asum_v2) \
  SUCCEEDS(cublas##R##t##nrm2_v2)

ANY_BLAS(S, s)
ANY_BLAS(D, d)
ANY_BLAS(C, c)
ANY_BLAS(Z, z)
REAL_BLAS(S)
REAL_BLAS(D)
COMPLEX_BLAS(C, c, S, s)
COMPLEX_BLAS(Z, z, D, d)
