// SPDX-License-Identifier: Apache-2.0
/* The C library's calls on mappings. Those that concern paged memory go to the pager. */
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "internal.h"

/* Advice that changes no page's contents, and nothing that paging relies on. */
static bool harmless(int advice)
{
	switch (advice) {
	case MADV_NORMAL:
	case MADV_RANDOM:
	case MADV_SEQUENTIAL:
	case MADV_WILLNEED:
	case MADV_DONTFORK:
	case MADV_UNMERGEABLE:
	case MADV_NOHUGEPAGE:
	case MADV_DONTDUMP:
	case MADV_DODUMP:
	case MADV_KEEPONFORK:
	case MADV_COLD:
	case MADV_PAGEOUT:
	case MADV_POPULATE_READ:
	case MADV_POPULATE_WRITE:
		return true;
	default:
		return false;
	}
}

static bool may_concern_pager(long number, const long *args)
{
	switch (number) {
	case SYS_mmap:
		return mapping_qualifies(args) || (args[3] & MAP_FIXED);
	case SYS_madvise:
		return !harmless(args[2]);
	case SYS_munmap:
	case SYS_mremap:
	case SYS_mprotect:
	case SYS_pkey_mprotect:
	case SYS_mlock:
	case SYS_mlock2:
		return true;
	default:
		return false;
	}
}

static bool paged(uintptr_t start, size_t bytes)
{
	struct region piece;

	return regions_find(start, start + page_align(bytes), &piece);
}

/* Needs process_lock(). */
static bool concerns_pager(long number, const long *args)
{
	if (number == SYS_mlock || number == SYS_mlock2)
		return paged(args[0] & ~(PAGE - 1), args[0] % PAGE + args[1]);
	if (number == SYS_mmap && mapping_qualifies(args))
		return true;
	/* The kernel refuses these addresses. */
	if (args[0] % PAGE)
		return false;
	if (number == SYS_mremap && (args[3] & MREMAP_FIXED))
		return !(args[4] % PAGE) && (paged(args[0], args[1]) || paged(args[4], args[2]));
	return paged(args[0], args[1]);
}

/*
 * The pager has other descriptors than the program. So before a file is mapped
 * over paged memory, it only puts an empty mapping there.
 */
static long map_file_over(const long *args)
{
	long empty[] = { args[0], args[1], PROT_NONE,
			 MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0 };
	long result = process_request(SYS_mmap, empty);

	if (result < 0)
		return result;
	return sys(SYS_mmap, args[0], args[1], args[2], args[3], args[4], args[5]);
}

static long route(long number, const long *args)
{
	sigset_t signals;

	/* It would also fill and lock the library's own reservations. */
	if (number == SYS_mlockall) {
		say("mlockall is refused in a paged process");
		return -EPERM;
	}
	if (may_concern_pager(number, args) && process_lock(&signals)) {
		bool ours = concerns_pager(number, args);
		long result = 0;

		if (ours && number == SYS_mmap && !(args[3] & MAP_ANONYMOUS))
			result = map_file_over(args);
		else if (ours)
			result = process_request(number, args);

		process_unlock(&signals);
		if (ours)
			return result;
	}
	return sys(number, args[0], args[1], args[2], args[3], args[4], args[5]);
}

/* A private mapping of /dev/zero is anonymous memory under another name. */
static void rename_dev_zero(long *args)
{
	struct stat file;

	if ((args[3] & (MAP_TYPE | MAP_ANONYMOUS)) != MAP_PRIVATE ||
	    sys3(SYS_fstat, args[4], (long)&file, 0))
		return;

	if (S_ISCHR(file.st_mode) && file.st_rdev == makedev(1, 5)) {
		args[3] |= MAP_ANONYMOUS;
		args[4] = -1;
	}
}

static long call(long number, long a, long b, long c, long d, long e, long f)
{
	long args[] = { a, b, c, d, e, f };
	long result;

	if (number == SYS_mmap)
		rename_dev_zero(args);

	result = route(number, args);
	if (result >= 0 || result < -4095)
		return result;
	errno = -result;
	return -1;
}

void *mmap(void *start, size_t bytes, int protection, int flags, int fd, off_t offset)
{
	return (void *)call(SYS_mmap, (long)start, bytes, protection, flags, fd, offset);
}

void *mmap64(void *start, size_t bytes, int protection, int flags, int fd, off64_t offset)
{
	return mmap(start, bytes, protection, flags, fd, offset);
}

int munmap(void *start, size_t bytes)
{
	return call(SYS_munmap, (long)start, bytes, 0, 0, 0, 0);
}

void *mremap(void *old, size_t old_bytes, size_t bytes, int flags, ...)
{
	void *start = NULL;
	va_list rest;

	va_start(rest, flags);
	if (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP))
		start = va_arg(rest, void *);
	va_end(rest);
	return (void *)call(SYS_mremap, (long)old, old_bytes, bytes, flags, (long)start, 0);
}

int mprotect(void *start, size_t bytes, int protection)
{
	return call(SYS_mprotect, (long)start, bytes, protection, 0, 0, 0);
}

int pkey_mprotect(void *start, size_t bytes, int protection, int key)
{
	if (key == -1)
		return mprotect(start, bytes, protection);
	return call(SYS_pkey_mprotect, (long)start, bytes, protection, key, 0, 0);
}

int madvise(void *start, size_t bytes, int advice)
{
	return call(SYS_madvise, (long)start, bytes, advice, 0, 0, 0);
}

int mlock(const void *start, size_t bytes)
{
	return call(SYS_mlock, (long)start, bytes, 0, 0, 0, 0);
}

int mlock2(const void *start, size_t bytes, unsigned int flags)
{
	return call(SYS_mlock2, (long)start, bytes, flags, 0, 0, 0);
}

int mlockall(int flags)
{
	return call(SYS_mlockall, flags, 0, 0, 0, 0, 0);
}

long syscall(long number, ...)
{
	va_list rest;
	long args[6];

	va_start(rest, number);
	for (size_t i = 0; i < ARRAY_SIZE(args); i++)
		args[i] = va_arg(rest, long);
	va_end(rest);
	return call(number, args[0], args[1], args[2], args[3], args[4], args[5]);
}
