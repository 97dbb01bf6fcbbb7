// cuSOLVER's dense solvers. Their `info` is on the device and is never written, so it reads as
// success. Workspaces follow what the library answers when it is asked without a card, and
// tests/test_vgpu_calls.py asks it again.

#include <algorithm>
#include <climits>

#include "handles.h"
#include "workspace.h"

using namespace dryfit::vgpu;

namespace {

using Count = std::int64_t;  // of elements

constexpr Count kMebi = Count{1} << 20;

struct Need {
  Count matrices = 0;  // what the algorithm works on
  Count optional = 0;  // blocks for speed, which some releases do without
};

Need panel(Count m, Count n) { return {0, 256 * std::max(m, n)}; }
Need qr(Count n) { return {0, std::max(48 * kMebi, 32 * kMebi + 8192 * n)}; }
Need eigen(Count n, Count batch = 1) { return {batch * 4 * n * n, batch * 80'000}; }
Need jacobi_eigen(Count n, Count batch) { return {batch * n * n, batch * 1056}; }

// A matrix that is not square is first reduced by QR.
Need svd(Count m, Count n) {
  const Count side = std::min(m, n);
  return m == n ? Need{2 * m * n} : Need{m * n + side * side, qr(side).optional};
}
// It finds the eigenvectors of the Gram matrix, in double precision.
Need approximate_svd(Count m, Count n, Count batch) { return {batch * (12 * n * n + 2 * m * n)}; }

Workspace estimate(Need need, std::int64_t element) {
  const Count typical = need.matrices + need.optional;
  return {"cusolver", need.matrices / 4 * element, typical * element,
          (2 * typical + kMebi) * element};
}

int in_elements(int* out, std::int64_t element, Need need) {
  Workspace workspace = estimate(need, element);
  workspace.typical = std::min(workspace.typical, INT_MAX * element);
  return answer(out, ask_for(workspace) / element);
}

int in_bytes(std::size_t* on_device, std::size_t* on_host, int type, Need need) {
  answer(on_host, 0);
  return answer(on_device, ask_for(estimate(need, element_bytes(type))));
}

}  // namespace

CREATES(cusolverDnCreate)
CREATES(cusolverDnCreateParams)
CREATES(cusolverDnCreateGesvdjInfo)
CREATES(cusolverDnCreateSyevjInfo)
SUCCEEDS(cusolverDnDestroy)
SUCCEEDS(cusolverDnDestroyParams)
SUCCEEDS(cusolverDnDestroyGesvdjInfo)
SUCCEEDS(cusolverDnDestroySyevjInfo)
SUCCEEDS(cusolverDnSetStream)
SUCCEEDS(cusolverDnXgesvdjSetMaxSweeps)
SUCCEEDS(cusolverDnXgesvdjSetSortEig)
SUCCEEDS(cusolverDnXgesvdjSetTolerance)
SUCCEEDS(cusolverDnXsyevjSetSortEig)
SUCCEEDS(cusolverDnXpotrs)

// NOLINTBEGIN(bugprone-macro-parentheses)
// A solver, and the call that sizes its workspace. The parameters are those after the handle.
#define SOLVER(name, answered, ...) \
  SUCCEEDS(cusolverDn##name)        \
  DRYFIT_EXPORT int cusolverDn##name##_bufferSize(Unread, __VA_ARGS__) { return answered; }

// LAPACK names a routine for its type, and says "hermitian" and "unitary" of complex matrices.
#define SOLVERS_OF_TYPE(T, size, sy, orth)                                                         \
  SUCCEEDS(cusolverDn##T##getrs)                                                                   \
  SUCCEEDS(cusolverDn##T##potrs)                                                                   \
  SUCCEEDS(cusolverDn##T##potrfBatched)                                                            \
  SUCCEEDS(cusolverDn##T##potrsBatched)                                                            \
  SOLVER(T##getrf, in_elements(out, size, panel(m, n)), int m, int n, Unread, Unread, int* out)    \
  SOLVER(T##potrf, in_elements(out, size, panel(n, n)), Unread, int n, Unread, Unread, int* out)   \
  SOLVER(T##sytrf, in_elements(out, size, panel(n, n)), int n, Unread, Unread, int* out)           \
  SOLVER(T##geqrf, in_elements(out, size, qr(n)), Unread, int n, Unread, Unread, int* out)         \
  SOLVER(T##orth##gqr, in_elements(out, size, panel(m, n)), int m, int n, Unread, Unread, Unread,  \
         Unread, int* out)                                                                         \
  SOLVER(T##orth##mqr, in_elements(out, size, panel(2 * Count{m}, 2 * Count{n})), Unread, Unread,  \
         int m, int n, Unread, Unread, Unread, Unread, Unread, Unread, int* out)                   \
  SOLVER(T##sy##evd, in_elements(out, size, eigen(n)), Unread, Unread, int n, Unread, Unread,      \
         Unread, int* out)                                                                         \
  SOLVER(T##sy##evj, in_elements(out, size, eigen(n)), Unread, Unread, int n, Unread, Unread,      \
         Unread, int* out)                                                                         \
  SOLVER(T##sy##evjBatched, in_elements(out, size, jacobi_eigen(n, batch)), Unread, Unread, int n, \
         Unread, Unread, Unread, int* out, Unread, int batch)                                      \
  SOLVER(T##gesvd, in_elements(out, size, svd(m, n)), int m, int n, int* out)                      \
  SOLVER(T##gesvdj, in_elements(out, size, svd(m, n)), Unread, Unread, int m, int n, Unread,       \
         Unread, Unread, Unread, Unread, Unread, Unread, int* out)                                 \
  SOLVER(T##gesvdjBatched, in_elements(out, size, panel(m, n)), Unread, int m, int n, Unread,      \
         Unread, Unread, Unread, Unread, Unread, Unread, int* out)                                 \
  SOLVER(T##gesvdaStridedBatched, in_elements(out, size, approximate_svd(m, n, batch)), Unread,    \
         Unread, int m, int n, Unread, Unread, Unread, Unread, Unread, Unread, Unread, Unread,     \
         Unread, Unread, Unread, int* out, int batch)
// NOLINTEND(bugprone-macro-parentheses)

SOLVERS_OF_TYPE(S, 4, sy, or)
SOLVERS_OF_TYPE(D, 8, sy, or)
SOLVERS_OF_TYPE(C, 8, he, un)
SOLVERS_OF_TYPE(Z, 16, he, un)

// The 64-bit interface.
SOLVER(Xpotrf, in_bytes(out, host, type, panel(n, n)), Unread, Unread, Count n, int type, Unread,
       Unread, Unread, std::size_t* out, std::size_t* host)
SOLVER(Xgeqrf, in_bytes(out, host, type, qr(n)), Unread, Unread, Count n, int type, Unread, Unread,
       Unread, Unread, Unread, std::size_t* out, std::size_t* host)
SOLVER(Xsytrs, in_bytes(out, host, type, panel(n, sides)), Unread, Count n, Count sides, int type,
       Unread, Unread, Unread, Unread, Unread, Unread, std::size_t* out, std::size_t* host)
SOLVER(Xsyevd, in_bytes(out, host, type, eigen(n)), Unread, Unread, Unread, Count n, int type,
       Unread, Unread, Unread, Unread, Unread, std::size_t* out, std::size_t* host)
SOLVER(XsyevBatched, in_bytes(out, host, type, eigen(n, batch)), Unread, Unread, Unread, Count n,
       int type, Unread, Unread, Unread, Unread, Unread, std::size_t* out, std::size_t* host,
       Count batch)
SOLVER(Xgeev, in_bytes(out, host, type, eigen(n)), Unread, Unread, Unread, Count n, int type,
       Unread, Unread, Unread, Unread, Unread, Unread, Unread, Unread, Unread, Unread, Unread,
       std::size_t* out, std::size_t* host)
