/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The loops in which zbit passes over whole huge pages. Each has a twin in C.
 *
 * The caller owns the FPU. Pages and rows are aligned to 32 bytes. This file is
 * also built in user space, for testing.
 */
#include <linux/linkage.h>

#include "avx2.h"

#define PAGE	4096
#define ROW	64
#define BATCH	(ZBIT_AVX2_ROWS * ROW)

	.text

/* Gives up on a page of data after the half in which it finds some. */
SYM_FUNC_START(zbit_avx2_page_is_zero)
	.set	offset, 0
	.rept	2
	vmovdqa	offset(%rdi), %ymm0
	.rept	PAGE / 2 / 32 - 1
	.set	offset, offset + 32
	vpor	offset(%rdi), %ymm0, %ymm0
	.endr
	.set	offset, offset + 32
	vptest	%ymm0, %ymm0
	jnz	1f
	.endr
1:	setz	%al
	RET
SYM_FUNC_END(zbit_avx2_page_is_zero)

SYM_FUNC_START(zbit_avx2_clear_page)
	vpxor	%xmm0, %xmm0, %xmm0
	.set	offset, 0
	.rept	PAGE / 32
	vmovdqa	%ymm0, offset(%rdi)
	.set	offset, offset + 32
	.endr
	RET
SYM_FUNC_END(zbit_avx2_clear_page)

/* %ymm0 and %ymm1 hold the row that is due, and %ymm2 and %ymm3 the step. */
.macro FIRST_ROW
	vmovdqu	(%rdx), %ymm0
	vmovdqu	32(%rdx), %ymm1
	vmovdqu	(%rcx), %ymm2
	vmovdqu	32(%rcx), %ymm3
.endm

.macro NEXT_ROW
	vpaddq	%ymm2, %ymm0, %ymm0
	vpaddq	%ymm3, %ymm1, %ymm1
	.set	offset, offset + ROW
.endm

/* How many of %rsi batches, at least one, follow the progression from the start. */
SYM_FUNC_START(zbit_avx2_match)
	FIRST_ROW
	xor	%eax, %eax
	vpxor	%xmm4, %xmm4, %xmm4
1:	.set	offset, 0
	.rept	ZBIT_AVX2_ROWS
	vpxor	offset(%rdi), %ymm0, %ymm5
	vpor	%ymm5, %ymm4, %ymm4
	vpxor	offset + 32(%rdi), %ymm1, %ymm5
	vpor	%ymm5, %ymm4, %ymm4
	NEXT_ROW
	.endr
	vptest	%ymm4, %ymm4
	jnz	2f
	add	$BATCH, %rdi
	inc	%rax
	cmp	%rsi, %rax
	jne	1b
2:	RET
SYM_FUNC_END(zbit_avx2_match)

/* Writes the progression to %rsi batches, at least one. */
SYM_FUNC_START(zbit_avx2_fill)
	FIRST_ROW
1:	.set	offset, 0
	.rept	ZBIT_AVX2_ROWS
	vmovdqa	%ymm0, offset(%rdi)
	vmovdqa	%ymm1, offset + 32(%rdi)
	NEXT_ROW
	.endr
	add	$BATCH, %rdi
	dec	%rsi
	jnz	1b
	RET
SYM_FUNC_END(zbit_avx2_fill)
