// What CuPy's generated kernels expect of CUDA, beyond what ours do.
#include <complex>
#include <limits>
using std::complex, std::isfinite, std::isinf, std::isnan, std::signbit;

#define __noinline__
#define __inline__ inline
#define __align__(n) __attribute__((aligned(n)))
#define CUDART_INF INFINITY
#define CUDART_INF_F INFINITY
#define CUDART_NAN NAN
#define CUDART_NAN_F NAN

struct float16 { float value; operator float() const { return value; } };  // Named in preambles, and never used.
template <class A, class B> using Mixed = std::enable_if_t<!std::is_same_v<A, B>, std::common_type_t<A, B>>;
template <class A, class B> Mixed<A, B> min(A a, B b) { return b < a ? b : a; }
template <class A, class B> Mixed<A, B> max(A a, B b) { return a < b ? b : a; }
template <class T> T __shfl_sync(unsigned mask, T value, int lane, int) { return __shfl_sync(mask, value, lane); }
template <class T> T __shfl_xor_sync(unsigned mask, T value, int by, int) { return __shfl_xor_sync(mask, value, by); }
template <class T> T __shfl_up_sync(unsigned mask, T value, int by, int) { return __shfl_up_sync(mask, value, by); }
inline int __popcll(unsigned long long v) { return __builtin_popcountll(v); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (uint64_t)a * b >> 32; }
