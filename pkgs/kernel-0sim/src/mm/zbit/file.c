// SPDX-License-Identifier: GPL-2.0-only
/*
 * The file through which one process saves and restores another's zbit memory.
 *
 * Opening it takes the right to ptrace the other. The first file that attaches a
 * range becomes the supplier of that address space for good. Neither keeps the
 * other alive: the file holds no user of the address space, and a task that needs
 * an extent after the file has been closed gets an error, and never zeros.
 */
#include <linux/anon_inodes.h>
#include <linux/file.h>
#include <linux/kref.h>
#include <linux/pid.h>
#include <linux/ptrace.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "zbit.h"

/**
 * struct zbit_file - an open file
 * @ref: one for the file, and one for the address space if this is its supplier
 * @mm: the address space, grabbed for as long as the file is open
 * @wait: woken at each change. Its lock protects the rest.
 * @wanted: the extent that a task waits for, or 0. They ask one at a time.
 * @piece: the answer to that
 * @is_over: the file has been closed, or the address space has gone
 */
struct zbit_file {
	struct kref ref;
	struct mm_struct *mm;
	wait_queue_head_t wait;
	unsigned long wanted;
	struct zbit_piece *piece;
	bool is_over;
};

static void zbit_free_file(struct kref *ref)
{
	kfree(container_of(ref, struct zbit_file, ref));
}

void zbit_hang_up(struct zbit_file *f)
{
	scoped_guard(spinlock, &f->wait.lock) {
		WRITE_ONCE(f->is_over, true);
		wake_up_all_locked(&f->wait);
	}
	kref_put(&f->ref, zbit_free_file);
}

/* Returns a piece that has been checked, for the caller to kvfree(). */
struct zbit_piece *zbit_ask_supplier(struct zbit *zbit, unsigned long addr)
{
	struct zbit_file *f = zbit->supplier;
	struct zbit_piece *piece;
	int err;

	lockdep_assert_held(&zbit->import_lock);

	scoped_guard(spinlock, &f->wait.lock) {
		WRITE_ONCE(f->wanted, addr);
		wake_up_all_locked(&f->wait);
	}
	err = wait_event_killable(f->wait, !READ_ONCE(f->wanted) || READ_ONCE(f->is_over));

	guard(spinlock)(&f->wait.lock);
	piece = f->piece;
	f->piece = NULL;
	WRITE_ONCE(f->wanted, 0);
	return piece ?: ERR_PTR(err ? -EINTR : -EIO);
}

static int zbit_await(struct zbit_file *f, struct zbit_transfer *t)
{
	int err = wait_event_interruptible(f->wait, (t->addr = READ_ONCE(f->wanted)) ||
						    READ_ONCE(f->is_over));

	return err ?: t->addr ? 0 : -ESRCH;
}

/* A piece that nobody waits for any more is dropped. */
static int zbit_supply(struct zbit_file *f, struct zbit_transfer *t)
{
	struct zbit_piece *piece;
	int err;

	if (t->len < sizeof(*piece) || t->len > ZBIT_MAX_PIECE || !t->addr)
		return -EINVAL;

	piece = vmemdup_user(u64_to_user_ptr(t->buf), t->len);
	if (IS_ERR(piece))
		return PTR_ERR(piece);

	err = zbit_check_piece(piece, t->len);
	scoped_guard(spinlock, &f->wait.lock) {
		if (!err && f->wanted == t->addr) {
			f->piece = no_free_ptr(piece);
			WRITE_ONCE(f->wanted, 0);
			wake_up_all_locked(&f->wait);
		}
	}
	kvfree(piece);
	return err;
}

/* The VMA of zbit memory that holds all of a range of whole extents, if there is one. */
struct vm_area_struct *zbit_vma_of_range(struct mm_struct *mm, unsigned long addr,
					 unsigned long end)
{
	struct vm_area_struct *vma = vma_lookup(mm, addr);

	if (!addr || addr >= end || !IS_ALIGNED(addr | end, PMD_SIZE))
		return NULL;
	return vma && vma_is_zbit(vma) && end <= vma->vm_end ? vma : NULL;
}

static int zbit_become_supplier(struct zbit_file *f)
{
	struct zbit_file *old = cmpxchg(&f->mm->zbit->supplier, NULL, f);

	if (!old)
		kref_get(&f->ref);
	return !old || old == f ? 0 : -EBUSY;
}

static int zbit_work_on_memory(struct zbit_file *f, unsigned int cmd, struct zbit_transfer *t)
{
	int err;

	if (!mmget_not_zero(f->mm))
		return -ESRCH;

	if (cmd == ZBIT_EXPORT)
		err = zbit_export(f->mm, t);
	else
		err = zbit_become_supplier(f) ?: zbit_attach(f->mm, t->addr, t->end);
	mmput(f->mm);
	return err;
}

static long zbit_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	struct zbit_file *f = file->private_data;
	void __user *argp = (void __user *)arg;
	struct zbit_transfer t;
	int err;

	if (cmd != ZBIT_EXPORT && cmd != ZBIT_ATTACH && cmd != ZBIT_AWAIT && cmd != ZBIT_SUPPLY)
		return -ENOTTY;
	if (copy_from_user(&t, argp, sizeof(t)))
		return -EFAULT;

	if (cmd == ZBIT_AWAIT)
		err = zbit_await(f, &t);
	else if (cmd == ZBIT_SUPPLY)
		err = zbit_supply(f, &t);
	else
		err = zbit_work_on_memory(f, cmd, &t);

	if (!err && _IOC_DIR(cmd) & _IOC_READ && copy_to_user(argp, &t, sizeof(t)))
		return -EFAULT;
	return err;
}

static int zbit_release_file(struct inode *inode, struct file *file)
{
	struct zbit_file *f = file->private_data;

	mmdrop(f->mm);
	zbit_hang_up(f);
	return 0;
}

static const struct file_operations zbit_fops = {
	.release	= zbit_release_file,
	.unlocked_ioctl	= zbit_ioctl,
	.compat_ioctl	= compat_ptr_ioctl,
};

static int zbit_open_mm(struct mm_struct *mm)
{
	struct zbit_file *f;
	int fd;

	if (!mm_is_zbit(mm))
		return -EINVAL;

	f = kzalloc(sizeof(*f), GFP_KERNEL_ACCOUNT);
	if (!f)
		return -ENOMEM;

	kref_init(&f->ref);
	init_waitqueue_head(&f->wait);
	f->mm = mm;
	mmgrab(mm);

	fd = anon_inode_getfd("[zbit]", &zbit_fops, f, O_RDWR | O_CLOEXEC);
	if (fd < 0) {
		mmdrop(mm);
		kfree(f);
	}
	return fd;
}

int zbit_open(unsigned long pidfd)
{
	struct task_struct *task;
	struct mm_struct *mm;
	unsigned int flags;
	int fd;

	if (pidfd > INT_MAX)
		return -EBADF;

	task = pidfd_get_task(pidfd, &flags);
	if (IS_ERR(task))
		return PTR_ERR(task);

	mm = mm_access(task, PTRACE_MODE_ATTACH_REALCREDS);
	put_task_struct(task);
	if (IS_ERR_OR_NULL(mm))
		return mm ? PTR_ERR(mm) : -ESRCH;

	fd = zbit_open_mm(mm);
	mmput(mm);
	return fd;
}
