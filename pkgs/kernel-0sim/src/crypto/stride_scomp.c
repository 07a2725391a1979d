// SPDX-License-Identifier: GPL-2.0-only
/*
 * The "stride" compression algorithm
 *
 * This offers the page codec in stride_codec.c to zswap through the scomp
 * interface.  Unlike the general-purpose algorithms, it compresses whole pages
 * only, and refuses one that would not shrink with -ENOSPC, which zswap counts
 * as a poor compression and sends to the swap device.
 *
 * The scomp layer calls in under a spinlock, so nothing here may sleep.  Each
 * request has a workspace of its own, which therefore needs no lock.
 */

#include <crypto/internal/scompress.h>
#include <linux/err.h>
#include <linux/init.h>
#include <linux/module.h>
#include <linux/slab.h>

#include "stride_codec.h"

static void *stride_alloc_ctx(struct crypto_scomp *tfm)
{
	struct stride_workspace *ws = kvmalloc(sizeof(*ws), GFP_KERNEL);

	return ws ?: ERR_PTR(-ENOMEM);
}

static void stride_free_ctx(struct crypto_scomp *tfm, void *ctx)
{
	kvfree(ctx);
}

static int stride_scompress(struct crypto_scomp *tfm, const u8 *src, unsigned int slen,
			    u8 *dst, unsigned int *dlen, void *ctx)
{
	int len;

	if (slen != STRIDE_PAGE_SIZE)
		return -EINVAL;

	len = stride_compress(src, dst, *dlen, ctx);
	if (len < 0)
		return len;

	*dlen = len;
	return 0;
}

static int stride_sdecompress(struct crypto_scomp *tfm, const u8 *src, unsigned int slen,
			      u8 *dst, unsigned int *dlen, void *ctx)
{
	int err;

	if (*dlen < STRIDE_PAGE_SIZE)
		return -ENOSPC;

	err = stride_decompress(src, slen, dst);
	if (err)
		return err;

	*dlen = STRIDE_PAGE_SIZE;
	return 0;
}

static struct scomp_alg stride_alg = {
	.alloc_ctx	= stride_alloc_ctx,
	.free_ctx	= stride_free_ctx,
	.compress	= stride_scompress,
	.decompress	= stride_sdecompress,
	.base		= {
		.cra_name		= "stride",
		.cra_driver_name	= "stride-scomp",
		.cra_module		= THIS_MODULE,
	},
};

static int __init stride_mod_init(void)
{
	return crypto_register_scomp(&stride_alg);
}

static void __exit stride_mod_exit(void)
{
	crypto_unregister_scomp(&stride_alg);
}

subsys_initcall(stride_mod_init);
module_exit(stride_mod_exit);

MODULE_LICENSE("GPL");
MODULE_DESCRIPTION("Stride-delta page compression algorithm");
MODULE_ALIAS_CRYPTO("stride");
