#include "mover/repair/recover.h"

#include "base/crash.h"
#include "base/log.h"
#include "mover/namespace/names.h"
#include "mover/namespace/outside.h"
#include "mover/writeback/queue.h"

#include <fcntl.h>

#define CHANGES_PER_COMMIT 256

struct recovery {
	struct tiers *tiers;
	uint64_t synced_stamp, count;
	enum tier tier;
	uint64_t lost_seq; /* The oldest change that was given up. */
	bool keeps_unflushed;
	int result;
	struct error *err;
};

void recover_describe_boot(struct tiers *tiers, char *ret, size_t capacity)
{
	g_autofree char *boot = NULL;
	g_file_get_contents("/proc/sys/kernel/random/boot_id", &boot, NULL, NULL);
	g_autoptr(GString) text = g_string_new(boot ? g_strstrip(boot) : "unknown");
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		const struct local *local = tiers->tier[tier].local;
		g_string_append_printf(text, " %" PRIu64, local ? local_mount_id(local->fd, "") : 0);
	}
	g_strlcpy(ret, text->str, capacity);
}

/* The cold file that an unflushed content was going to replace, if its bytes are no other file's. */
static bool recover_find_original(struct tiers *tiers, const struct inode *inode,
				  const struct content *content, char **ret_key, struct seen *ret)
{
	struct content other;
	struct inode owner;
	if (content->cold_key[0] && index_get_seen(tiers->index, content->cold_key, ret) == 0 &&
	    ret->id == content->id) {
		*ret_key = g_strdup(content->cold_key);
		return true;
	}
	return names_key(tiers->index, inode, ret_key) == 0 &&
	       index_get_seen(tiers->index, *ret_key, ret) == 0 && S_ISREG(ret->object.attributes.mode) &&
	       (index_get_content(tiers->index, ret->id, &other) < 0 ||
		(index_get_inode(tiers->index, other.ino, &owner) == 0 && !owner.names));
}

void recover_point_at_cold(struct tiers *tiers, struct inode *inode, const char *key, struct seen *seen)
{
	struct content content = {.ino = inode->ino, .size_bytes = seen->object.size_bytes};
	inode->content = seen->id = content.id = index_new_id(tiers->index);
	seen->generation = content.generation = content.cold_generation = 1;
	inode->attributes.mtime_ns = seen->object.attributes.mtime_ns;
	g_strlcpy(content.cold_key, key, sizeof(content.cold_key));
	g_strlcpy(content.cold_version, seen->object.version, sizeof(content.cold_version));
	index_add_content(tiers->index, &content);
	index_put_seen(tiers->index, key, seen);
}

static void recover_restore(struct tiers *tiers, struct inode *inode, const char *key, struct seen *seen)
{
	recover_point_at_cold(tiers, inode, key, seen);
	index_put_inode(tiers->index, inode);
	queue_inode(tiers, inode);
}

static void recover_unlink(struct tiers *tiers, struct inode *inode)
{
	struct index *index = tiers->index;
	queue_inode(tiers, inode);
	struct inode parent;
	struct entry entry;
	while (inode->names && index_get_inode(index, inode->parent, &parent) == 0 &&
	       index_get_entry(index, inode->parent, inode->name, &entry) == 0) {
		names_remove(index, &parent, &entry, inode);
		index_put_inode(index, &parent);
		index_put_inode(index, inode);
		if (index_commit(index, NULL) < 0) /* The next name is found by a scan. */
			return;
	}
}

/* An unflushed content has lost its bytes. */
static void recover_give_up(struct tiers *tiers, struct content *content)
{
	struct inode inode;
	struct seen seen;
	g_autofree char *key = NULL, *name = NULL;
	if (index_get_inode(tiers->index, content->ino, &inode) < 0)
		return;
	if (names_key(tiers->index, &inode, &name) == 0)
		log_warning("gave up the unflushed changes to %s", name);
	if (inode.names && recover_find_original(tiers, &inode, content, &key, &seen)) {
		index_delete_content(tiers->index, content);
		recover_restore(tiers, &inode, key, &seen);
		return;
	}
	recover_unlink(tiers, &inode);
	index_delete_content(tiers->index, content);
	index_delete_inode(tiers->index, &inode);
}

static void recover_drop_copy(struct tiers *tiers, struct content *content)
{
	content->copy = (struct copy){COPY_NONE};
	index_put_content(tiers->index, content);
}

static bool recover_step(struct recovery *recovery)
{
	if (++recovery->count % CHANGES_PER_COMMIT == 0)
		recovery->result = index_commit(recovery->tiers->index, recovery->err);
	return recovery->result == 0;
}

static bool recover_note_age(void *arg, uint64_t id)
{
	struct recovery *recovery = arg;
	struct index *index = recovery->tiers->index;
	struct content content;
	struct queued queued;
	g_autofree char *key = NULL;
	if (index_get_content(index, id, &content) == 0 && content.copy.tier == recovery->tier &&
	    names_key_of(index, content.ino, &key) == 0) /* With no entry, it is in a moved tree. */
		recovery->lost_seq = MIN(recovery->lost_seq,
					 index_get_queued(index, key, &queued) == 0 ? queued.first_seq : 0);
	return true;
}

/* "Save ckpt2, remove ckpt1": with the one given up, the other stays. So does its directory, not being empty.
 */
static bool recover_undo_removal(void *arg, const char *key, const struct queued *queued)
{
	struct recovery *recovery = arg;
	struct tiers *tiers = recovery->tiers;
	struct inode inode;
	struct content content;
	struct seen seen;
	if (queued->seq < recovery->lost_seq || queued->tried || g_str_has_prefix(key, STORE_PRIVATE) ||
	    names_resolve(tiers->index, key, &inode) != -ENOENT ||
	    index_get_seen(tiers->index, key, &seen) < 0 || !S_ISREG(seen.object.attributes.mode) ||
	    (index_get_content(tiers->index, seen.id, &content) == 0 &&
	     index_get_inode(tiers->index, content.ino, &inode) == 0 && inode.names))
		return true;
	log_warning("%s is not removed after all, as a file written before that was given up", key);
	index_delete_seen(tiers->index, key);
	index_delete_queued(tiers->index, key);
	outside_restore(tiers, key, &seen.object);
	return recover_step(recovery);
}

static bool recover_forget_resident(void *arg, uint64_t id, uint64_t stamp)
{
	struct recovery *recovery = arg;
	struct content content;
	if (stamp <= recovery->synced_stamp || index_get_content(recovery->tiers->index, id, &content) < 0)
		return true;
	if (content_flushed(&content))
		recover_drop_copy(recovery->tiers, &content);
	else if (!recovery->keeps_unflushed)
		recover_give_up(recovery->tiers, &content);
	return recover_step(recovery);
}

int recover_lost_tier(struct tiers *tiers, enum tier tier, struct error *err)
{
	struct recovery recovery = {.tiers = tiers, .tier = tier, .lost_seq = UINT64_MAX, .err = err};
	TRANSACTION(tiers->index);
	TRY(index_scan_unflushed(tiers->index, recover_note_age, &recovery));
	TRY(index_scan_queued(tiers->index, "", NULL, recover_undo_removal, &recovery));
	recovery.count = 0;
	TRY(index_scan_residents(tiers->index, tier, 0, recover_forget_resident, &recovery));
	log_info("the %s tier is gone or was wiped; forgot its %" PRIu64 " copies", tier_name(tier),
		 recovery.count);
	return recovery.result < 0 ? recovery.result : index_commit(tiers->index, err);
}

void recover_name_lost(struct tiers *tiers, struct inode *inode, const char *hint)
{
	struct index *index = tiers->index;
	struct inode root, folder;
	struct entry entry;
	if (index_get_inode(index, ROOT_INO, &root) < 0)
		return;
	bool exists = names_child(index, ROOT_INO, RECOVER_LOST_AND_FOUND, &entry, &folder) == 0;
	if (!exists) {
		names_init_inode(&folder, index_new_id(index),
				 &(struct attributes){S_IFDIR | 0700, getuid(), getgid(), 0});
		names_add(index, &root, RECOVER_LOST_AND_FOUND, names_cookie_found(folder.ino), &folder);
		index_add_inode(index, &folder);
		names_put_modified(index, &root);
		queue_key(tiers, RECOVER_LOST_AND_FOUND "/");
	}
	struct inode *parent = S_ISDIR(folder.attributes.mode) ? &folder : &root;
	inode->attributes.mode = S_IFREG | 0600;

	/* A name that an earlier index gave may have the same number. */
	g_autofree char *name = NULL;
	for (uint64_t number = inode->ino; !name || index_get_entry(index, parent->ino, name, &entry) == 0;
	     number = index_new_id(index)) {
		g_free(name);
		name = g_strdup_printf("%" PRIu64 "-%s", number, hint);
		if (!hint[0] || strlen(name) > NAME_MAX || tiers->store->ops->accepts(tiers->store, name) < 0)
			*strchr(name, '-') = '\0';
	}
	names_add(index, parent, name, names_cookie_found(inode->ino), inode);
	index_add_inode(index, inode);
	names_put_modified(index, parent);
	queue_inode(tiers, inode);
}

/* Gives the content an inode of its own. */
static void recover_set_aside(struct tiers *tiers, const struct inode *from, struct content *content)
{
	struct inode inode;
	names_init_inode(&inode, index_new_id(tiers->index), &from->attributes);
	inode.content = content->id;
	content->ino = inode.ino;
	content->cold_key[0] = '\0';
	content->cold_generation = 0;
	recover_name_lost(tiers, &inode, from->name);
	log_warning(
		"changes to %s were never synced before the power was lost, so they do not replace the cold "
		"copy; they are in " RECOVER_LOST_AND_FOUND "/%s",
		from->name, inode.name);
}

static bool recover_unflushed(void *arg, uint64_t id)
{
	struct recovery *recovery = arg;
	struct tiers *tiers = recovery->tiers;
	struct content content;
	struct inode inode;
	if (index_get_content(tiers->index, id, &content) < 0 ||
	    index_get_inode(tiers->index, content.ino, &inode) < 0 || !inode.names ||
	    (!content.open && content.copy.stamp <= recovery->synced_stamp))
		return true;

	struct stat copy;
	int r = local_stat(tiers_local(tiers, &content), content_copy_name(&content), &copy);
	if (r < 0 && r != -ENOENT) {
		recovery->result =
			error_sys(recovery->err, r, "cannot read %s", tiers_local(tiers, &content)->path);
		return false;
	}
	bool untouched = r == 0 && content.open && !content.suspect && !content.fsynced &&
			 content.cold_generation + 1 == content.generation &&
			 clock_from_timespec(copy.st_mtim) == content.copy_mtime_ns;
	if (untouched) {
		content.generation--;
		content.open = false;
		recover_drop_copy(tiers, &content);
		return recover_step(recovery);
	}
	if (r < 0) {
		recover_give_up(tiers, &content);
		return recover_step(recovery);
	}

	if (content.copy.form == COPY_FRAMES)
		return true; /* Nothing wrote to them, and their own checksums show any damage (I5). */

	struct seen seen;
	g_autofree char *key = NULL;
	if (!content.fsynced && recover_find_original(tiers, &inode, &content, &key, &seen)) {
		recover_set_aside(tiers, &inode, &content);
		recover_restore(tiers, &inode, key, &seen);
	}
	/* Whatever the disk has is what the file is now; sealing it will take its size and checksum. */
	content.generation += !content.open;
	content.open = content.suspect = content.fsynced = true;
	content.summed = false;
	content.copy_mtime_ns = clock_from_timespec(copy.st_mtim);
	index_put_content(tiers->index, &content);
	return recover_step(recovery);
}

int recover_power_loss(struct tiers *tiers, uint64_t synced_stamp, struct error *err)
{
	struct recovery recovery = {
		.tiers = tiers, .synced_stamp = synced_stamp, .keeps_unflushed = true, .err = err};
	TRANSACTION(tiers->index);
	TRY(index_scan_unflushed(tiers->index, recover_unflushed, &recovery));
	TRY(recovery.result < 0 ? recovery.result : index_commit(tiers->index, err));
	CRASH_POINT("recover.unflushed");
	for (int tier = 0; tier < LOCAL_TIERS && recovery.result == 0; tier++)
		TRY(index_scan_residents(tiers->index, tier, 0, recover_forget_resident, &recovery));
	log_info("recovered from a power loss; %" PRIu64 " copies were not known to be on disk",
		 recovery.count);
	return recovery.result < 0 ? recovery.result : index_commit(tiers->index, err);
}

static bool recover_mark_synced(void *arg, uint64_t id)
{
	struct recovery *recovery = arg;
	struct content content;
	if (index_get_content(recovery->tiers->index, id, &content) < 0 || !content.open || content.fsynced)
		return true;
	content.fsynced = true;
	index_put_content(recovery->tiers->index, &content);
	return recover_step(recovery);
}

int recover_note_synced(struct tiers *tiers, struct error *err)
{
	struct recovery recovery = {.tiers = tiers, .err = err};
	TRANSACTION(tiers->index);
	TRY(index_scan_unflushed(tiers->index, recover_mark_synced, &recovery));
	return recovery.result < 0 ? recovery.result : index_commit(tiers->index, err);
}
