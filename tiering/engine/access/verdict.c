#include "verdict.h"

#include "commit.h"
#include "engine/core/health.h"
#include "engine/core/work.h"
#include "engine/description.h"
#include "engine/namespace/certainty.h"
#include "engine/namespace/learn.h"
#include "engine/namespace/question.h"
#include "engine/state/corrections.h"
#include "engine/state/rights.h"
#include "engine/versions/kept.h"
#include "engine/versions/version_inode.h"
#include "engine/versions/version_source.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"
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

static int verdict_ask(struct engine *engine, const struct work *work, struct error *err)
{
	int r;
	struct cold_wait wait = {work->since_ns};
	do
		r = question_settle(engine, work->id, err);
	while (health_retry_cold(engine, &r, &wait, err));
	return r;
}

static int verdict_insist_work(struct engine *engine, const struct work *work, struct error *err)
{
	struct inode inode;
	struct content content;
	int r = verdict_ask(engine, work, err);
	if (r == -ESTALE && index_get_inode(engine->index, work->id, &inode) == 0 &&
	    index_get_content(engine->index, inode.content, &content) == 0 &&
	    (r = version_source_relocate(engine, &content, work->since_ns, err)) > 0)
		r = verdict_ask(engine, work, err);
	return r >= 0 || r == -ESTALE ? 0 : r == -ECANCELED || r == -EACCES ? r : -EIO;
}

/* For a call that must not go by a guess, as what it gets would outlast an outage. Whoever has the mount's
 * credentials need not wait. */
static int verdict_insist(struct call *call, const struct inode *inode)
{
	struct engine *engine = call->engine;
	if (certainty_is_full(engine, inode) || call->uid == 0 || call->uid == geteuid())
		return 0;
	struct work work = {.run = verdict_insist_work, .id = inode->ino, .pool = engine->fetch_pool};
	return call->waiter.waited & WAIT_ANSWER ? -ESTALE
						 : work_await(engine, &work, &call->waiter, WAIT_ANSWER);
}

int verdict_on_lookup(struct call *call, uint64_t parent)
{
	struct inode directory;
	if ((call->waiter.waited & (WAIT_PROBE | WAIT_ANSWER)) != WAIT_PROBE)
		return 0;
	TRY(call_load_inode(call, parent, &directory));
	return verdict_insist(call, &directory);
}

int verdict_on_change(struct call *call, uint64_t ino, bool needs_owner)
{
	struct inode inode;
	TRY(call_load_inode(call, ino, &inode));
	TRY(learn_await_known(call->engine, &inode, &call->waiter));
	if (verdict_is_gone(call, &inode))
		return -ESTALE;
	if (inode.attributes.defaulted && inode.names)
		TRY(verdict_insist(call, &inode));
	TRY(verdict_path(call, &inode, AS_OWNER));
	/* The kernel drops a lookup's attributes if the notice overtakes them, and asks no more before it
	 * lets an owner through. So its second decision may still be by the guess (I10). */
	if (!verdict_is_recent(call, inode.corrected_ns) || verdict_allows(call, &inode.attributes, AS_OWNER))
		return 0;
	struct caller user;
	call->identify(call, &user);
	bool allowed = rights_owns(&user, inode.attributes.uid) ||
		       (!needs_owner && rights_allow(&user, &inode.attributes, S_IWOTH));
	return allowed ? 0 : -EPERM;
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

/* Bytes that are fetched bring their attributes. A copy that was adopted after the loss of an index did not.
 */
static bool verdict_needs_answer(struct engine *engine, const struct inode *inode,
				 const struct content *content)
{
	struct cold_record seen;
	if (!content->size_bytes || !copy_is_whole(&content->copy))
		return content->size_bytes;
	return inode->certainty == ATTRIBUTES_DOUBTED && inode->attributes.defaulted &&
	       index_get_cold_record(engine->index, content->cold_key, &seen) == 0 && seen.object.guessed;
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
		if (index_get_content(engine->index, inode.content, &content) < 0)
			return -ESTALE;
		bool reads = !(wanted & S_IWOTH), here = !content.size_bytes || copy_is_whole(&content.copy);
		if (reads && may_fetch && learn_comes_with_start(engine, &inode, &content))
			return 1;
		if (!(reads && here && verdict_trusts_copy(engine, &inode)))
			TRY(learn_await_known(engine, &inode, &call->waiter));
		if (verdict_needs_answer(engine, &inode, &content))
			TRY(verdict_insist(call, &inode));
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
	    index_get_content(engine->index, source.content, &content) == 0 &&
	    verdict_needs_answer(engine, &source, &content))
		TRY(verdict_insist(call, &source));
	if (source.attributes.defaulted ||
	    rights_allow(&(struct caller){call->uid, call->gid}, &source.attributes, S_IROTH))
		return 0;
	AUTO_VERSION struct version *version = NULL;
	struct manifest_entry entry;
	TRY(version_inode_get(engine, ino, &version, &entry));
	return !version->pack && kept_disproves(&entry, &source.attributes) &&
			       !verdict_allows(call, &source.attributes, verdict_wanted(flags))
		       ? -EACCES
		       : 0;
}

int verdict_after_open(struct call *call, uint64_t ino, int flags)
{
	return ino_is_version(ino) ? verdict_on_version(call, ino, flags)
				   : verdict_opening(call, ino, flags, false);
}
