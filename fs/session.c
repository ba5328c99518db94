#include "session.h"

#include "attributes.h"
#include "base/log.h"
#include "base/scope.h"
#include "engine/inquiry.h"
#include "fs/kernel.h"
#include "fs/passthrough.h"
#include "handle.h"
#include "io.h"
#include "names.h"
#include "readdir.h"
#include "xattr.h"

#include <sys/vfs.h>

/* RELEASE shares these slots with reads that may be waiting for the cold tier. */
#define BACKGROUND_MAX 1024

/* A job opens what it lists, so every listing carries attributes: no FUSE_READDIRPLUS_AUTO. */
#define INIT_FLAGS_WANTED \
	(FUSE_ASYNC_READ | FUSE_ATOMIC_O_TRUNC | FUSE_BIG_WRITES | FUSE_DO_READDIRPLUS | FUSE_ASYNC_DIO | \
	 FUSE_MAX_PAGES | KERNEL_INIT_EXT | KERNEL_PARALLEL_DIROPS | KERNEL_CACHE_SYMLINKS | \
	 KERNEL_KILLPRIV_V2 | FUSE_POSIX_ACL | FUSE_DONT_MASK)

static const struct fuse_lowlevel_ops session_operations = {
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
	return engine_is_on_overlayfs(fs->engine) ? 2 : 1;
}

/* The kernel takes the first answer, so libfuse's own, and that of each later worker, are refused. */
static int session_answer_init(const struct filesystem *fs, int device, struct error *err)
{
	const struct kernel_terms terms = {
		.flags = INIT_FLAGS_WANTED | (fs->config->passthrough ? KERNEL_PASSTHROUGH : 0),
		.write_bytes = SESSION_WRITE_BYTES,
		.background_max = BACKGROUND_MAX,
		.stack_depth = session_stack_depth(fs),
	};
	int r = kernel_answer_init(device, fs->memory->init, &terms);
	if (r == 0)
		fs->memory->checks_acls = kernel_offers(fs->memory->init) & FUSE_POSIX_ACL;
	return r < 0 && r != -ENOENT ? error_sys(err, r, "cannot answer the kernel's first request") : 0;
}

/* The kernel offers passthrough even to those who may not use it, so only trying tells. */
static const char *session_probe_passthrough(struct filesystem *fs)
{
	if (!fs->config->passthrough)
		return PASSTHROUGH_UNWANTED;
	if (!(kernel_offers(fs->memory->init) & KERNEL_PASSTHROUGH))
		return PASSTHROUGH_ABSENT;
	AUTO_CLOSE int fd = engine_open_hot_sample(fs->engine);
	int id = kernel_add_backing(fs->device, fd);
	if (id < 0)
		return id == -EPERM ? PASSTHROUGH_FORBIDDEN : PASSTHROUGH_REFUSED;
	kernel_remove_backing(fs->device, id);
	return engine_hot_has_leases(fs->engine) ? NULL : PASSTHROUGH_NO_LEASES;
}

int session_attach(void *arg, int fd)
{
	struct filesystem *fs = arg;
	int id = fs->passthrough_off ? 0 : kernel_add_backing(fs->device, fd);
	if (id <= 0 || open_table_add_backing(fs->table, id))
		return MAX(id, 0);
	kernel_remove_backing(fs->device, id);
	return 0;
}

bool session_passes_through(void *arg)
{
	return !((struct filesystem *)arg)->passthrough_off;
}

void session_detach(void *arg, int backing_id)
{
	struct filesystem *fs = arg;
	kernel_remove_backing(fs->device, backing_id);
	open_table_remove_backing(fs->table, backing_id);
}

/* From then on libfuse owns fs->device. */
static int session_start_library(struct filesystem *fs, int device, struct error *err)
{
	/* Where requests cannot be sent again, ours had better fail when we die than hang for ever. */
	AUTO_CLOSE int own = filesystem_resends(fs) ? -1 : kernel_clone(device);
	fs->memory->cloned = own >= 0;
	if (own < 0)
		own = fcntl(device, F_DUPFD_CLOEXEC, 0);

	bool root_only = filesystem_is_for_root_only(fs);
	struct fuse_args arguments =
		FUSE_ARGS_INIT(1 + root_only, ((char *[]){"tierfs", "-oallow_root", NULL}));
	fs->session = fuse_session_new(&arguments, &session_operations, sizeof(session_operations), fs);
	fuse_opt_free_args(&arguments);
	g_autofree char *path = g_strdup_printf("/dev/fd/%d", own);
	if (own < 0 || !fs->session || fuse_session_mount(fs->session, path) != 0)
		return error_set(err, -ENOMEM, "cannot start a FUSE session");
	fs->device = scope_take_fd(&own);
	return 0;
}

int session_open(struct filesystem *fs, int device, struct error *err)
{
	AUTO_CLOSE int given = device;
	TRY(session_answer_init(fs, given, err));
	TRY(session_start_library(fs, given, err));
	/* libfuse serves nothing until it has seen INIT. */
	const struct fuse_in_header *init = (const struct fuse_in_header *)fs->memory->init;
	fuse_session_process_buf(fs->session, &(struct fuse_buf){.size = init->len, .mem = fs->memory->init});
	if (fs->memory->restarts)
		open_table_drop_idle_backing(fs->table, session_detach, fs);
	/* What worked for an earlier worker is not tried again, as the hot tier may be away. */
	fs->passthrough_off = fs->memory->passes_through ? NULL : session_probe_passthrough(fs);
	fs->memory->passes_through = !fs->passthrough_off;
	if (fs->passthrough_off)
		log_info("the daemon serves every read and write, as passthrough is off: %s",
			 fs->passthrough_off);
	return 0;
}

void session_close(struct filesystem *fs)
{
	g_clear_pointer(&fs->session, fuse_session_destroy);
}
