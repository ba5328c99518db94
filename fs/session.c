#include "fs/session.h"

#include "base/log.h"
#include "fs/channel.h"
#include "fs/kernel.h"
#include "fs/operations.h"
#include "fs/passthrough.h"
#include "mover/claim.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

/* RELEASE shares these slots with reads that may be waiting for the cold tier. */
#define BACKGROUND_MAX 1024

static void session_init(void *arg, struct fuse_conn_info *connection)
{
	connection->max_write = SESSION_WRITE_BYTES;
	connection->max_background = BACKGROUND_MAX;
	connection->congestion_threshold = BACKGROUND_MAX * 3 / 4;
	/* A job opens what it lists, so every listing carries attributes. */
	connection->want &= ~(unsigned)(FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_READDIRPLUS_AUTO |
					FUSE_CAP_SPLICE_READ | FUSE_CAP_HANDLE_KILLPRIV);
}

static const struct fuse_lowlevel_ops session_operations = {
	.init = session_init,
	.lookup = op_lookup,
	.forget = op_forget,
	.getattr = op_getattr,
	.setattr = op_setattr,
	.readlink = op_readlink,
	.statfs = op_statfs,
	.opendir = op_opendir,
	.readdir = op_readdir,
	.readdirplus = op_readdirplus,
	.fsyncdir = op_fsyncdir,
	.create = op_create,
	.mknod = op_mknod,
	.mkdir = op_mkdir,
	.symlink = op_symlink,
	.link = op_link,
	.unlink = op_unlink,
	.rmdir = op_rmdir,
	.rename = op_rename,
	.open = op_open,
	.flush = op_flush,
	.release = op_release,
	.read = op_read,
	.write = op_write,
	.fsync = op_fsync,
	.fallocate = op_fallocate,
	.lseek = op_lseek,
	.ioctl = op_ioctl,
	.getxattr = op_getxattr,
	.setxattr = op_setxattr,
	.listxattr = op_listxattr,
	.removexattr = op_removexattr,
};

/* 1 lets overlayfs be mounted over us; 2 lets a tier be on overlayfs, as in a container. */
static uint32_t session_stack_depth(const struct filesystem *fs)
{
	struct statfs disk;
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		if (fs->tiers->tier[tier].local && fstatfs(fs->tiers->tier[tier].local->fd, &disk) == 0 &&
		    disk.f_type == OVERLAYFS_SUPER_MAGIC)
			return 2;
	return 1;
}

static ssize_t session_write(int device, struct iovec *parts, int count, void *arg)
{
	struct filesystem *fs = arg;
	const struct fuse_out_header *header = parts[0].iov_base;
	if (!header->unique && channel_notify(CHANNEL_FD, parts, count) == 0)
		return header->len;
	if (header->unique != ((const struct fuse_in_header *)fs->shared->init)->unique)
		return writev(fs->device, parts, count);

	uint64_t wanted = KERNEL_INIT_EXT | KERNEL_PARALLEL_DIROPS | KERNEL_CACHE_SYMLINKS |
			  KERNEL_KILLPRIV_V2 | (fs->config->passthrough ? KERNEL_PASSTHROUGH : 0);
	if (count > 1)
		kernel_patch_init(parts[1].iov_base, wanted & kernel_offers(fs->shared->init),
				  session_stack_depth(fs));
	return writev(device, parts, count); /* After a restart the kernel ignores it. */
}

static ssize_t session_read(int device, void *buffer, size_t bytes, void *arg)
{
	return read(device, buffer, bytes);
}

/* The kernel offers passthrough even to those who may not use it, so only trying tells. */
static const char *session_probe_passthrough(struct filesystem *fs)
{
	if (!fs->config->passthrough)
		return PASSTHROUGH_UNWANTED;
	if (!(kernel_offers(fs->shared->init) & KERNEL_PASSTHROUGH))
		return PASSTHROUGH_ABSENT;
	g_autofree char *path = g_build_filename(fs->config->local[TIER_HOT].path, CLAIM_MARKER, NULL);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	int id = kernel_add_backing(fs->device, fd);
	if (id < 0)
		return id == -EPERM ? PASSTHROUGH_FORBIDDEN : PASSTHROUGH_REFUSED;
	kernel_remove_backing(fs->device, id);
	return fs->tiers->tier[TIER_HOT].local->has_leases ? NULL : PASSTHROUGH_NO_LEASES;
}

int session_attach(void *arg, int fd)
{
	struct filesystem *fs = arg;
	int id = fs->passthrough_off ? 0 : kernel_add_backing(fs->device, fd);
	if (id <= 0 || table_add_backing(fs->table, id))
		return MAX(id, 0);
	kernel_remove_backing(fs->device, id);
	return 0;
}

void session_detach(void *arg, int backing_id)
{
	struct filesystem *fs = arg;
	kernel_remove_backing(fs->device, backing_id);
	table_remove_backing(fs->table, backing_id);
}

bool session_is_for_root_only(const struct filesystem *fs)
{
	return fs->config->fuse_options && strstr(fs->config->fuse_options, "allow_root");
}

int session_open(struct filesystem *fs, int device, struct error *err)
{
	static const struct fuse_custom_io hooks = {.writev = session_write, .read = session_read};
	bool root_only = session_is_for_root_only(fs);
	struct fuse_args arguments =
		FUSE_ARGS_INIT(1 + root_only, ((char *[]){"tierfs", "-oallow_root", NULL}));
	fs->session = fuse_session_new(&arguments, &session_operations, sizeof(session_operations), fs);
	fuse_opt_free_args(&arguments);
	if (!fs->session || fuse_session_custom_io(fs->session, &hooks, device) != 0)
		return error_set(err, -ENOMEM, "cannot start a FUSE session");

	/* Where requests cannot be sent again, ours had better fail when we die than hang for ever. */
	fs->device = kernel_offers(fs->shared->init) & KERNEL_RESEND ? -1 : kernel_clone(device);
	fs->shared->cloned = fs->device >= 0;
	if (fs->device < 0)
		fs->device = fcntl(device, F_DUPFD_CLOEXEC, 0);

	const struct fuse_in_header *init = (const struct fuse_in_header *)fs->shared->init;
	fuse_session_process_buf(fs->session, &(struct fuse_buf){.size = init->len, .mem = fs->shared->init});
	if (fs->shared->restarts)
		table_drop_idle_backing(fs->table, session_detach, fs);
	/* What worked for an earlier worker is not tried again, as the hot tier may be away. */
	fs->passthrough_off = fs->shared->passes_through ? NULL : session_probe_passthrough(fs);
	fs->shared->passes_through = !fs->passthrough_off;
	if (fs->passthrough_off)
		log_info("the daemon serves every read and write, as passthrough is off: %s",
			 fs->passthrough_off);
	return 0;
}

void session_close(struct filesystem *fs)
{
	g_clear_pointer(&fs->session, fuse_session_destroy);
	scope_close(&fs->device);
}
