#include "verdict.h"

#include "commit.h"
#include "engine/description.h"
#include "engine/namespace/certainty.h"
#include "engine/namespace/learn.h"
#include "engine/state/corrections.h"
#include "engine/state/rights.h"
#include "engine/versions/version_bytes.h"
#include "engine/versions/version_inode.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "version_open.h"

#include <fcntl.h>

/* The kernel's own flag for the open of a program. */
#define OPEN_TO_EXECUTE 040
/* Stands for all that only the owner may do. */
#define AS_OWNER 0

static bool verdict_is_recent(const struct call *call, int64_t corrected_ns)
{
	return corrected_ns && (call->waiter.waited || llabs(clock_wall_ns() - corrected_ns) < CORRECTION_NS);
}

static bool verdict_allows(struct call *call, const struct attributes *attributes, uint32_t wanted)
{
	struct caller user = {call->uid, call->gid};
	if (wanted == AS_OWNER)
		return call->uid == attributes->uid || call->uid == 0;
	if (rights_allow(&user, attributes, wanted))
		return true;
	call->identify(call, &user);
	return rights_allow(&user, attributes, wanted);
}

static void verdict_inode(struct call *call, const struct inode *inode, uint32_t wanted,
			  int64_t *corrected_ns)
{
	if (!verdict_is_recent(call, inode->corrected_ns))
		return;
	bool allowed = verdict_allows(call, &inode->attributes, wanted);
	if (!allowed)
		*corrected_ns = MAX(*corrected_ns, inode->corrected_ns);
	/* The notice is on its way, but fstat() or the second try may be quicker. */
	if (!allowed || (call->waiter.waited && inode->content))
		call->expire(call, inode->ino);
}

static int verdict_path(struct call *call, const struct inode *inode, uint32_t wanted)
{
	int64_t corrected_ns = 0;
	verdict_inode(call, inode, wanted, &corrected_ns);
	if (verdict_is_recent(call, corrections_latest_directory_ns(call->engine))) {
		struct inode above;
		above.parent = inode->parent;
		/* Renames meanwhile could make it go round. */
		for (unsigned depth = 0; depth < KEY_BYTES && above.parent > ROOT_INO &&
					 index_get_inode(call->engine->index, above.parent, &above) == 0;
		     depth++)
			verdict_inode(call, &above, S_IXOTH, &corrected_ns);
	}
	/* The second time, the kernel has decided by the right attributes, and it knows the caller better. */
	return corrected_ns && corrections_send_back(call, inode->ino, corrected_ns) ? -ESTALE : 0;
}

/* It has proved to be a symlink, or was replaced, before its attributes were known. */
static bool verdict_is_gone(const struct call *call, const struct inode *inode)
{
	return !inode->names && !certainty_is_full(call->engine, inode) &&
	       call->waiter.waited & (WAIT_ATTRIBUTES | WAIT_FETCH);
}

int verdict_on_change(struct call *call, uint64_t ino)
{
	struct inode inode;
	TRY(call_load_inode(call, ino, &inode));
	TRY(learn_await_known(call->engine, &inode, &call->waiter));
	return verdict_is_gone(call, &inode) ? -ESTALE : verdict_path(call, &inode, AS_OWNER);
}

static uint32_t verdict_wanted(int flags)
{
	int access = flags & O_ACCMODE;
	if (flags & OPEN_TO_EXECUTE)
		return S_IXOTH;
	return (access != O_WRONLY ? S_IROTH : 0) | (access != O_RDONLY || flags & O_TRUNC ? S_IWOTH : 0);
}

/* Only the first release left copies of files whose attributes are assumed. It would be a request for each
 * file of a cached dataset to ask, so that is done only where some file is known to have any. */
static bool verdict_trusts_copy(struct engine *engine, const struct inode *inode)
{
	struct inode directory;
	return index_get_inode(engine->index, inode->parent, &directory) == 0 &&
	       !directory.sampling.described && learn_is_settled(engine, inode);
}

static int verdict_opening(struct call *call, uint64_t ino, int flags, bool may_fetch)
{
	struct engine *engine = call->engine;
	struct inode inode;
	struct content content;
	uint32_t wanted = verdict_wanted(flags);
	TRY(call_load_inode(call, ino, &inode));
	if (!certainty_is_full(engine, &inode)) {
		if (verdict_is_gone(call, &inode))
			return -ESTALE;
		bool reads =
			!(wanted & S_IWOTH) && index_get_content(engine->index, inode.content, &content) == 0;
		if (reads && may_fetch && learn_comes_with_start(engine, &inode, &content))
			return 1;
		bool trusted = reads && (!content.size_bytes || copy_is_whole(&content.copy)) &&
			       verdict_trusts_copy(engine, &inode);
		if (!trusted)
			TRY(learn_await_known(engine, &inode, &call->waiter));
	}
	return verdict_path(call, &inode, wanted);
}

int verdict_on_open(struct call *call, uint64_t ino, int flags)
{
	if (ino_is_version(ino))
		return call->engine->store->remote;
	return verdict_opening(call, ino, flags, !(call->waiter.waited & (WAIT_FETCH | WAIT_ATTRIBUTES)));
}

static int verdict_on_version(struct call *call, uint64_t ino, int flags)
{
	struct engine *engine = call->engine;
	struct inode source;
	struct content content;
	if (index_get_inode(engine->index, version_open_source(engine, ino), &source) < 0)
		return 0;
	if (!certainty_is_full(engine, &source) &&
	    index_get_content(engine->index, source.content, &content) == 0 && content.size_bytes &&
	    !copy_is_whole(&content.copy))
		TRY(learn_await_known(engine, &source, &call->waiter));
	if (source.attributes.defaulted ||
	    rights_allow(&(struct caller){call->uid, call->gid}, &source.attributes, S_IROTH))
		return 0;
	AUTO_VERSION struct version *version = NULL;
	struct manifest_entry entry;
	TRY(version_inode_get(engine, ino, &version, &entry));
	return !version->pack && version_bytes_disprove(&entry, &source.attributes) &&
			       !verdict_allows(call, &source.attributes, verdict_wanted(flags))
		       ? -EACCES
		       : 0;
}

int verdict_after_open(struct call *call, uint64_t ino, int flags)
{
	return ino_is_version(ino) ? verdict_on_version(call, ino, flags)
				   : verdict_opening(call, ino, flags, false);
}
