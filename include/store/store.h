/* store: a cold tier, behind one table. Nothing above it may assume that it is fast, local or able to
 * rename.
 *
 * Keys      A key is a path below the mount's root, as bytes: "a/b.jpg" for a file or symlink, "a/" for a
 *           directory, "" for the root. Every component is a valid file name. A store whose own names
 *           differ translates both ways, and lists each of its objects under exactly one key.
 *           Keys under STORE_PRIVATE work like any other, need no parent to be put first, and are left
 *           out of the root's listing.
 * Locking   Calls block and may run concurrently, though never two changes to one key.
 * Errors    -ENOENT means absent, never merely unreachable (I5).
 *           -ESTALE: the object is not the version that the call named, or the key is not free (I7).
 *           -EHOSTUNREACH: brief retries did not help, and a later call may work. The caller waits.
 *           -ENXIO: a remote store refuses every call until somebody mends its settings or credentials.
 *           -ECANCELED: store->stopping was set, or a callback said to stop.
 * Refusals  A change that fails with one of these was not made, and will fail again until somebody acts.
 *           -EACCES: the store works, and denies this change. For a copy, either end may be the cause. It is
 *           never about missing or expired credentials, the clock (-ENXIO) or throttling (-EHOSTUNREACH).
 *           -EFBIG: the object is larger than the store takes. -ENOSPC: the store or its quota is full.
 *           -ENODATA: the source of a copy is archived, or needs its owner's key.
 *           Each removal in a batch has its own result.
 * Durability  A change that returned 0 survives power loss.
 */
#pragma once

#include "base/budget.h"
#include "base/config.h"
#include "base/error.h"
#include "base/handover.h"
#include "base/object.h"
#include "store/likeness.h"
#include "store/meter.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define STORE_PRIVATE ".tierfs/"
#define WRITE_ID_BYTES 64
#define LINEAGE_MAX 6

struct store_entry {
	const char *name;   /* One component, with no slash. */
	const char *target; /* For a symlink. */
	struct object object;
};

/* What stat adds to an object. */
struct store_details {
	/* As given to the put or copy that made this very version, else "". It tells a lost reply from a
	 * conflict. */
	char write_id[WRITE_ID_BYTES];
	char target[4096];
	/* Earlier versions that are known to have had these bytes, as only attributes have been set since.
	 * The oldest comes first, and "" ends them. */
	char lineage[LINEAGE_MAX + 1][VERSION_BYTES];
};

/* The file or directory that a change is made to, as it was last seen, perhaps under another key. The new
 * object keeps what other programs have attached to that one: headers, tags and extended attributes. */
struct store_former {
	const char *key;
	const struct object *object;
	/* Others may have changed its attributes since, and the change undoes none of that (I10). */
	bool merge;
	/* But where the owner is the same, these of the change stand, as they were set after it was made. */
	bool mode_set, gid_set;
	bool changed; /* Out: they have, to `now`. */
	struct attributes now;
};

/* What a put or copy should leave under `key`. */
struct store_change {
	const char *key;
	struct attributes attributes;
	const char *write_id;      /* Letters, digits and dashes. */
	const char *storage_class; /* NULL for the configured one. */
	/* Only this is replaced (a file may replace a symlink, or the reverse); NULL: the key must be free.
	 * Putting a directory ignores it: that makes the directory or sets its attributes. */
	const struct object *expected;
	/* May be NULL. Called from any thread as bytes go out, and once more with 0 just before the object
	 * becomes visible. False abandons the change (I3). */
	bool (*proceed)(void *arg, uint64_t sent_bytes);
	void *arg;
	bool contended; /* Other nodes may well be changing the key, which is worth more requests. */
	struct store_former *former; /* May be NULL. A copy's is its source. */
	bool only_times;             /* A directory that is gone gives -ESTALE, and is not made again. */
};

/* For a store that has looked at the former object. Applies store_merge() to the change, if that is wanted.
 */
void store_note_former(struct store_change *change, const struct attributes *now);
/* Takes over what has changed from `seen` to `now`, except where `ours` has changed too. */
void store_merge(struct attributes *ours, const struct attributes *seen, const struct attributes *now);

/* A file in the store that a source is known to begin with, so that its bytes need not be sent again. */
struct store_prefix {
	const char *key;
	const struct object *object;
	struct checksum sum;
	const char *write_id;  /* For the file, should an append to it have to be undone. */
	uint64_t reused_bytes; /* Out: how much of it was not sent. */
};

/* A put sends a shorter prefix again, which costs about as much as sparing it. */
#define STORE_PREFIX_BYTES_MIN (UINT64_C(8) << 20)

struct store_source {
	int fd; /* A file's first size_bytes, each byte read once, as it may be changing. Too few: -EAGAIN. */
	uint64_t size_bytes;
	const char *target; /* A symlink's. */
	const void *data;   /* If set, a file's bytes, in place of `fd`. */
	/* May be NULL. A store that cannot build on it sends everything. */
	struct store_prefix *prefix;
	/* May be NULL. By chunk number, it takes the checksum of each chunk that is sent from `fd`. */
	struct checksum *chunk_sums;
};

struct store_removal {
	const char *key;
	struct object expected;
	int result;     /* 0 (also if it was gone already), -ESTALE, -ENOTEMPTY or another failure. */
	bool contended; /* As in a change. */
	/* A file that was saved again with the same bytes stays: this gives -ESTALE and `changed`. */
	bool spares_resave;
	/* A directory that lives on under another key. If its marker grants other access than `expected`, it
	 * stays: this gives -ESTALE, `changed`, its write id, and its attributes in `expected`. */
	bool moved, changed;
	char write_id[WRITE_ID_BYTES];
};

/* Takes a page of a listing, in no particular order. A negative return ends the listing with that code. */
typedef int store_page_fn(void *arg, const struct store_entry *entries, size_t count);

struct store;

struct store_ops {
	/* Fills all of `buf` from exactly this version, or fails; -ESTALE if it is changed or gone (I5).
	 * `ret` may be NULL. It describes the object, which may prove to be a symlink or a directory that a
	 * listing took for a file. */
	int (*read)(struct store *store, const char *key, const char *version, uint64_t offset_bytes,
		    void *buf, size_t bytes, struct object *ret, struct error *err);
	/* Reads whichever version of a file is there, as far as it fits, and describes it. -ESTALE if it
	 * changed meanwhile. */
	int (*read_any)(struct store *store, const char *key, void *buf, size_t bytes, struct object *ret,
			struct error *err);
	/* Lists one directory. Returns 0 only if every entry was given, each name once. A directory that is
	 * gone lists as empty. `ret_marker` may be NULL. Before the first page, it describes the directory
	 * itself as an entry would, with the version "" if no object in it stands for it. */
	int (*list)(struct store *store, const char *directory_key, store_page_fn *page, void *arg,
		    struct object *ret_marker, struct error *err);
	/* "a" finds only a file or symlink, and "a/" only a directory. */
	int (*stat)(struct store *store, const char *key, struct object *ret,
		    struct store_details *ret_details, struct error *err);
	/* All or nothing; but if a put with a prefix is cut short, that holds only after a stat of the key.
	 * The caller puts a directory before what it holds. -ENOTDIR: the parent is gone. */
	int (*put)(struct store *store, const struct store_change *change, const struct store_source *source,
		   struct object *ret, struct error *err);
	/* Like put, with the bytes of the file `from` and without their passing through this node. -ESTALE
	 * may be about either end. With from_key equal to change->key it only sets attributes. `moving` says
	 * that from_key will be removed or replaced next, so the two may share storage until then. Unless the
	 * keys are equal, the source keeps its version. */
	int (*copy)(struct store *store, const struct store_change *change, const char *from_key,
		    const struct object *from, bool moving, struct object *ret, struct error *err);
	/* NULL if the store cannot. Moves a directory, with all that is in it, to a free key in one step. Its
	 * files keep their versions. -EOPNOTSUPP: it was refused. After any other failure it may have moved.
	 * With equal keys, it only makes an earlier move to there durable. */
	int (*rename)(struct store *store, const char *from_key, const char *to_key, struct error *err);
	/* Sets every result; `err` describes one that is neither -ESTALE nor -ENOTEMPTY. A directory is
	 * removed only if it is empty. */
	void (*remove)(struct store *store, struct store_removal *removals, size_t count, struct error *err);
	/* Fails unless the store is reachable and is still the one that was opened: not an unmounted disk. */
	int (*check)(struct store *store, struct error *err);
	/* NULL if the store takes no credentials. 1 if it has some, and 0 if it goes without. */
	int (*find_keys)(struct store *store, struct error *err);
	/* Returns 0, -ENAMETOOLONG or -EINVAL: whether `key` could be put. Does no I/O. */
	int (*accepts)(struct store *store, const char *key);
	/* Removes what interrupted changes of this node left behind before the store was opened. */
	int (*tidy)(struct store *store, struct error *err);
	/* Bytes in all and bytes free. -ENOTSUP if there is no such limit. */
	int (*space)(struct store *store, uint64_t *ret_total_bytes, uint64_t *ret_free_bytes);
	/* May be NULL. What is known of a remote store's server, for `tierfs status`. Does no I/O. */
	json_t *(*describe)(struct store *store);
	void (*close)(struct store *store);
};

struct store {
	const struct store_ops *ops;
	const char *name; /* For messages: the directory, or the s3:// address. */
	bool read_only;   /* Known at open to refuse every change. */
	bool remote;      /* Opening it proves nothing, and a mount need not wait for it. */
	bool lacks_acls;  /* A file that is given one is stored for its owner alone. */
	bool lacks_symlinks;
	bool squashed;                 /* It may deny root, or one user, what it allows another. */
	unsigned parallelism;          /* How many calls at once it serves best. */
	size_t key_bytes_safe;         /* A key of valid components no longer than this is always accepted. */
	uint64_t object_bytes_max;     /* A larger file is sure to give -EFBIG. 0 if no limit is known. */
	atomic_bool stopping;          /* Once set, calls in progress give up soon. */
	atomic_uint_fast64_t requests; /* Sent so far, retries included. */
	int directory_fd;              /* The store's own, of its root; -1 for a remote store. */
	struct store_origin origin;
	struct meter meter;
	struct store_ops metered_ops;
};

struct store_setup {
	const struct config_cold *place; /* Outlives the store, as does the budget. */
	struct budget *budget;
	const char *node;       /* Hex digits that name this index; they mark what `tidy` may remove. */
	const char *state_path; /* A private local directory for whatever `tidy` must remember. */
	/* May be NULL. If an earlier worker filled it in, a directory that is away opens as unreachable. */
	struct cold_handover *handover;
	struct store_origin origin; /* As the store had it when it was last open. */
	int64_t stall_ns;           /* A directory whose server is silent for longer is unreachable. */
};

/* A remote store is not contacted. */
int store_open(const struct store_setup *setup, struct store **ret, struct error *err);

/* Whether the server of a directory has stopped answering. `ret_cause` may be NULL. Does no I/O. */
bool store_is_stalled(struct store *store, struct error *ret_cause);
/* Whether a call that any store gave up on has yet to return. */
bool store_any_abandoned(void);

int directory_store_open(const struct store_setup *setup, struct store **ret, struct error *err);
int s3_store_open(const struct store_setup *setup, struct store **ret, struct error *err);
