// cuSPARSE's products with dense operands, whose results have sizes that no value decides.

#include "handles.h"
#include "workspace.h"

using namespace dryfit::vgpu;

namespace {

struct SparseMatrix {
  std::int64_t entries = 0;
};

// A product shares the entries out among blocks, and at most keeps an index and a value of each.
int product_workspace(Handle sparse, std::size_t* out) {
  const std::int64_t entries = Descriptors<SparseMatrix>::get(sparse).entries;
  return answer(out, ask_for({"cusparse", 0, entries, 16 * entries}));
}

// A radix sort keeps second copies of the keys and the permutation.
int sort_workspace(std::int64_t entries, std::size_t* out) {
  return answer(out, ask_for({"cusparse", 8 * entries, 16 * entries, 32 * entries}));
}

}  // namespace

CREATES(cusparseCreate)
CREATES(cusparseCreateDnMat)
CREATES(cusparseCreateDnVec)
CREATES(cusparseCreateMatDescr)
DESTROYS(cusparseDestroySpMat, SparseMatrix)
SUCCEEDS(cusparseDestroy)
SUCCEEDS(cusparseDestroyDnMat)
SUCCEEDS(cusparseDestroyDnVec)
SUCCEEDS(cusparseDestroyMatDescr)
SUCCEEDS(cusparseSetStream)
SUCCEEDS(cusparseSetPointerMode)
SUCCEEDS(cusparseSetMatDiagType)
SUCCEEDS(cusparseSetMatFillMode)
SUCCEEDS(cusparseSetMatIndexBase)
SUCCEEDS(cusparseSetMatType)
SUCCEEDS(cusparseCooSetStridedBatch)
SUCCEEDS(cusparseCsrSetStridedBatch)
SUCCEEDS(cusparseDnMatSetStridedBatch)
SUCCEEDS(cusparseCsrSetPointers)
SUCCEEDS(cusparseSpMatSetAttribute)
SUCCEEDS(cusparseCreateIdentityPermutation)
SUCCEEDS(cusparseXcoo2csr)
SUCCEEDS(cusparseXcsr2coo)
SUCCEEDS(cusparseXcoosortByRow)
SUCCEEDS(cusparseXcsrsort)
SUCCEEDS(cusparseSpMM)
SUCCEEDS(cusparseSpMV)
SUCCEEDS(cusparseSDDMM)
SUCCEEDS(cusparseSDDMM_preprocess)

DRYFIT_EXPORT int cusparseCreateCsr(Handle* out, Unread, Unread, std::int64_t entries) {
  *out = new_handle();
  return Descriptors<SparseMatrix>::set(*out, {entries});
}
DRYFIT_EXPORT int cusparseCreateCoo(Handle* out, Unread rows, Unread columns,
                                    std::int64_t entries) {
  return cusparseCreateCsr(out, rows, columns, entries);
}
DRYFIT_EXPORT int cusparseSpMV_bufferSize(Unread, Unread, Unread, Handle sparse, Unread, Unread,
                                          Unread, Unread, Unread, std::size_t* out) {
  return product_workspace(sparse, out);
}
DRYFIT_EXPORT int cusparseSpMM_bufferSize(Unread, Unread, Unread, Unread, Handle sparse, Unread,
                                          Unread, Unread, Unread, Unread, std::size_t* out) {
  return product_workspace(sparse, out);
}
DRYFIT_EXPORT int cusparseSDDMM_bufferSize(Unread, Unread, Unread, Unread, Unread, Unread, Unread,
                                           Handle sparse, Unread, Unread, std::size_t* out) {
  return product_workspace(sparse, out);
}
DRYFIT_EXPORT int cusparseXcoosort_bufferSizeExt(Unread, Unread, Unread, int entries, Unread,
                                                 Unread, std::size_t* out) {
  return sort_workspace(entries, out);
}
DRYFIT_EXPORT int cusparseXcsrsort_bufferSizeExt(Unread, Unread, Unread, int entries, Unread,
                                                 Unread, std::size_t* out) {
  return sort_workspace(entries, out);
}
