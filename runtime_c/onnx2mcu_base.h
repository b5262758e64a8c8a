/* What the generated code asks of the compiler beyond C99. */
#ifndef ONNX2MCU_BASE_H
#define ONNX2MCU_BASE_H

#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define O2M_INLINE static inline __attribute__((always_inline, unused))
/* A layer is a function of its own, so that the stack is that of one layer and not of all. */
#define O2M_NOINLINE static __attribute__((noinline))
#define O2M_ALIGNED(bytes) __attribute__((aligned(bytes)))
/* Layers reuse the arena's bytes under other types. No access may move across this. */
#define O2M_BARRIER() __asm__ volatile("" : : : "memory")

/* For aligned access to several elements at once. */
typedef uint32_t __attribute__((may_alias)) o2m_word;

#if INT_MAX < INT32_MAX
#error "The generated code needs an int of 32 bits."
#endif
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The packed weights need a little-endian core."
#endif

#endif
