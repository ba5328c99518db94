/* caller: a user on whose behalf the engine checks modes itself. Plans store it as it is. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define CALLER_GROUPS_MAX 256
/* No process has this uid. It stands for root and the mount's owner, where they come through the socket. */
#define CALLER_OPERATOR UINT32_MAX

struct caller {
	uint32_t uid, gid;
	bool privileged;   /* Modes do not bind it. */
	bool groups_known; /* If not, it is granted only what a file's group and others both are. */
	uint32_t group_count;
	uint32_t groups[CALLER_GROUPS_MAX];
};

static inline uint32_t caller_uid(const struct caller *user)
{
	return user ? user->uid : CALLER_OPERATOR;
}
