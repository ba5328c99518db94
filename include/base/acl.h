/* acl: POSIX access control lists, which are part of a file's attributes.
 *
 * The entries of an access ACL for the owner, the mask and others are the mode's bits, and are not kept a
 * second time. So whoever changes a mode need not know about ACLs.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* So many users and groups can be named in one. Two full ones still fit in an S3 object's metadata. */
#define ACL_NAMED_MAX 32
#define ACL_ENTRIES_MAX (ACL_NAMED_MAX + 4)
#define ACL_XATTR_BYTES_MAX (4 + 8 * ACL_ENTRIES_MAX)

enum acl_kind {
	ACL_KIND_ACCESS,
	ACL_KIND_DEFAULT, /* What a directory hands down. */
	ACL_KINDS,
};

struct acl_entry {
	uint16_t tag, rights; /* As in <linux/posix_acl.h>. */
	uint32_t id;          /* 0 unless the tag names a user or a group. */
};

struct acl {
	uint32_t count; /* 0: there is none. */
	struct acl_entry entries[ACL_ENTRIES_MAX];
};

struct attributes;

const char *acl_xattr_name(enum acl_kind kind);
/* The kind that an extended attribute holds, or -1. */
int acl_kind_of_xattr(const char *name);

bool acl_any(const struct attributes *attributes);
bool acl_equal(const struct attributes *a, const struct attributes *b);
/* With the mode's bits filled in. */
struct acl acl_of(const struct attributes *attributes, enum acl_kind kind);

/* Sets one from the kernel's form, or with no bytes, removes it. An access ACL sets the mode's bits too.
 * -EINVAL if it is malformed and -E2BIG if it is too long; nothing has changed then. */
int acl_from_xattr(struct attributes *attributes, enum acl_kind kind, const void *value, size_t bytes);
/* Returns the length, which is 0 if there is none. */
size_t acl_to_xattr(const struct attributes *attributes, enum acl_kind kind, char ret[ACL_XATTR_BYTES_MAX]);

/* Both, as setfacl takes them: "u::rw-,u:1001:r--,g::---,m::r--,o::---,d:u::rwx,...". NULL if there is
 * neither. The caller frees it. */
char *acl_format(const struct attributes *attributes);
/* Sets both from such a text, which may be NULL or empty. The mode stays, and outranks the text. False if it
 * is malformed; nothing has changed then. */
bool acl_parse(const char *text, struct attributes *attributes);

/* For a file whose ACL cannot be understood: leaves it to its owner, since any entry may be a denial (I10).
 */
void acl_shut_out_others(struct attributes *attributes);
/* The same for one whose mode has to go somewhere without its ACL. */
uint32_t acl_mode_alone(const struct attributes *attributes);

/* Gives a new file, which has the mode that was asked for, what its directory hands down; or if that is
 * nothing, applies the umask. */
void acl_inherit(struct attributes *attributes, const struct attributes *directory, uint32_t umask);
