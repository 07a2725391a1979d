/* SPDX-License-Identifier: GPL-2.0-only */
/* What kernel.h gives a file of assembly. */

#define __ASSEMBLY__
#define RET			ret
#define SYM_FUNC_START(name)	.globl name; name :
#define SYM_FUNC_END(name)	.size name, . - name

	.section .note.GNU-stack, "", @progbits
