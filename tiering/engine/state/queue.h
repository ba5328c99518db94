/* queue: naming the keys whose wanted state may differ from the cold tier's. These need a transaction. */
#pragma once

#include "engine/core/engine.h"

/* Bytes that a file still needs wait here while their own key is replaced or removed (I2). */
#define HELD_PREFIX STORE_PRIVATE "held/"
#define CONFLICT_MARK ".conflict-"

/* Queues a change to `key`, due after the write-back delay. */
void queue_key(struct engine *engine, const char *key);
/* Queues every name of the inode. */
int queue_inode(struct engine *engine, const struct inode *inode);
/* Queues both ends of a rename. The destination is as old as any unflushed change to the source. */
void queue_rename(struct engine *engine, const char *from_key, const char *to_key);
/* Queues a new name of the inode, as old as any unflushed change to the file. */
void queue_link(struct engine *engine, const struct inode *inode, const char *new_key);
/* Queues `key`, so that whatever waits for `cause` waits for it too. */
void queue_follow(struct engine *engine, const char *key, const struct queued *cause);
/* Queues `key` as part of its directory's tree. */
void queue_inherit(struct engine *engine, const char *key, const struct queued *tree);
/* Call once `key`, which was queued as `child`, has been made or removed. Its directory's mtime follows. */
void queue_parent_mtime(struct engine *engine, const char *key, const struct queued *child);
/* Queues `key`, and if it is a directory with `tree`, all below it, ahead of every delay and order. */
void queue_force(struct engine *engine, const char *key, bool tree);

/* Call before a content stops using its cold key: a held key then goes too. */
void queue_leave_cold_key(struct engine *engine, const struct content *content);
