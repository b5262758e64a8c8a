/* What the generated code asks of the compiler beyond C99. */
#ifndef ONNX2MCU_BASE_H
#define ONNX2MCU_BASE_H

#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Where the kernels lie, in C and in assembly. */
#ifndef O2M_CODE
#define O2M_CODE
#define O2M_CODE_SECTION ".text"
#endif

#define O2M_INLINE static inline __attribute__((always_inline, unused))
/* A layer is a function of its own, so that the stack is that of one layer and not of all. */
#define O2M_NOINLINE static O2M_CODE __attribute__((noinline))
#define O2M_ALIGNED(bytes) __attribute__((aligned(bytes)))
/* Layers reuse the arena's bytes under other types. No access may move across this. */
#define O2M_BARRIER() __asm__ volatile("" : : : "memory")

/* Finishes an integer sum here, in a register. Left alone, compilers start all products of an
 * unrolled loop at once, and spill them to the stack. */
#define O2M_PIN(sum) __asm__ volatile("" : "+r"(sum))

/* Before a loop of a few turns, all of which are to be written out. */
#if defined(__clang__)
#pragma clang diagnostic ignored "-Wpass-failed" /* It is only a hint. */
#define O2M_UNROLLED _Pragma("clang loop unroll_count(32)")
#elif __GNUC__ >= 8
#define O2M_UNROLLED _Pragma("GCC unroll 32")
#else
#define O2M_UNROLLED
#endif

/* Has the accesses that follow start from this pointer. For Xtensa, clang would pick a base from
 * which no load's offset reaches them. */
#if defined(__clang__) && defined(__XTENSA__)
#define O2M_BASE(pointer) __asm__("" : "+r"(pointer))
#else
#define O2M_BASE(pointer) (void)0
#endif

/* For aligned access to several elements at once. */
typedef uint32_t __attribute__((may_alias)) o2m_word;

#if INT_MAX < INT32_MAX
#error "The generated code needs an int of 32 bits."
#endif
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The packed weights need a little-endian core."
#endif

#endif
