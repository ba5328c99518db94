/* protocol: how the `tierfs` command talks to a mount. Paths in JSON are escaped as text.h says.
 *
 * Queries, which anyone may make, are extended attributes read with lgetxattr() from a path in the mount.
 * So the kernel decides who can see that path, and they work through bind mounts. They are never listed.
 *
 * Commands are one JSON object a message, and there are two ways in. An operator (root or the mount's owner)
 * connects to a SOCK_SEQPACKET socket in the private index directory, which does not keep the mount busy.
 * Anyone else is a user, who opens the control file and is bound by modes and limits.
 *
 * The client sends a request; the worker answers with any
 * number of {"progress": P} and then {"done": P} or {"error": "text"}, after which the client may send
 * another. Hanging up cancels. P has files, bytes, total_files and total_bytes (totals may still grow),
 * and may have "note", which says what it is waiting for.
 * Results come as {"row": R} before the end. A request with "more": true only hands over inodes, which are
 * added to those of the next.
 *
 *   {"order": "promote", "inodes": [7, 9], "to": "hot"}   files or trees, by st_ino
 *                                                         "to" may be "shared"; takes "shard": 0, "shards": 8
 *   {"order": "demote", "inodes": [7], "to": "cold"}
 *   {"order": "pin", "inodes": [7], "to": "hot", "for_ns": 0}     these take "dry_run" and "partial"
 *   {"order": "unpin", "inodes": [7]}                     P has removed
 *   {"order": "explain", "inodes": [7]}
 *   {"order": "policy show"}, and "policy reload"
 *   {"order": "policy set", "words": ["hot.capacity=1T"]}, and "policy reset"; the words are URI-escaped
 *   {"order": "refresh", "inodes": [1]}                   P also has added, changed and removed
 *     With "shallow": true, nothing below a directory is listed
 *   {"order": "flush", "inodes": [1]}
 *   {"order": "trace"}                                    also sends {"trace": BASE64}, records of
 *                                                         policy/trace.h, until the client stops sending
 *   {"order": "scrub", "inodes": [1], "cold": false}      these two also send {"finding": F}, where F has
 *   {"order": "fsck", "repair": false}                    path, problem, repaired and remedy
 *   {"order": "dataset manifest", ...}                    sends findings {"at", "lines": BASE64}, then a row
 *   {"order": "backup"}
 *   {"order": "stop", "flush": true}                      answers with progress at once, and then follows the
 *                                                         last write-back, whenever the mount ends. With
 *                                                         false there is none, while the client stays
 *   {"order": "doctor"}                                   its rows are those of base/doctor_rows.h
 */
#pragma once

#include <linux/ioctl.h>

#define PROTOCOL_PREFIX "system.tierfs."
/* The object that `tierfs status --json` prints. */
#define PROTOCOL_STATUS PROTOCOL_PREFIX "status"
/* {"size_bytes", "tier", "flushed", "local_bytes"}, for a regular file; ENODATA for anything else. A file
 * that is only partly on flash has the tier "cold", and "partial_tier" besides. A compressed one also has
 * "compressed_bytes". */
#define PROTOCOL_WHERE PROTOCOL_PREFIX "where"
/* The socket's absolute path, as bytes. EPERM for anyone but an operator. */
#define PROTOCOL_SOCKET PROTOCOL_PREFIX "socket"
/* {"inode", "pass"}. The pass shows that the kernel let this uid reach this inode, and is good for one
 * worker. A user's request has "passes", one for each of its "inodes". */
#define PROTOCOL_PASS PROTOCOL_PREFIX "pass"

#define PROTOCOL_MESSAGE_BYTES 65536
#define PROTOCOL_INODES_MAX 2048
/* In one order, over all of its messages. */
#define PROTOCOL_LIST_MAX 10000000
#define PROTOCOL_USER_LIST_MAX 100000

/* Every directory has this unlisted file. Each open is a connection, and fails with EAGAIN while its user has
 * too many. A read gives one message, EAGAIN if none came within a moment, or nothing once the worker is
 * gone. A message is sent by ioctl, which a read-only mount allows too: in pieces, of which the last has a
 * NUL. */
#define PROTOCOL_CONTROL_NAME ".tierfs-control"
#define PROTOCOL_CONTROL_PIECE_BYTES 8192
#define PROTOCOL_CONTROL_SEND _IOW('t', 0xf2, char[PROTOCOL_CONTROL_PIECE_BYTES])

/* Every directory has this unlisted file, and anyone who can reach it may open it. Each open begins a plan,
 * whose paths are written to it, or else added by ioctl, which a read-only mount allows too. */
#define PROTOCOL_PLAN_NAME ".tierfs-plan"
/* Entries (a path, or see policy/plan_entry.h), each ending in a NUL, and then NULs to fill the piece. */
#define PROTOCOL_PLAN_PIECE_BYTES 8192
#define PROTOCOL_PLAN_ADD _IOW('t', 0xf0, char[PROTOCOL_PLAN_PIECE_BYTES])
#define PROTOCOL_PLAN_CANCEL _IO('t', 0xf1)
/* How many bytes at the end of the entries, with their NULs, no reader has begun on yet. */
#define PROTOCOL_PLAN_LEAD _IOW('t', 0xf3, uint64_t)
