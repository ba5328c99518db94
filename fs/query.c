#include "query.h"

#include "base/clock.h"
#include "base/scope.h"
#include "base/text.h"
#include "control.h"
#include "engine/inquiry.h"
#include "fs/kernel.h"
#include "fs/protocol.h"
#include "pass.h"
#include "waits.h"

json_t *query_status(struct filesystem *fs, uint32_t uid)
{
	g_autofree char *mountpoint = text_escape(fs->mountpoint);
	json_t *status = json_pack("{si,si,ss,ss,sb,ss*,si,si}", "pid", getpid(), "supervisor_pid",
				   fs->memory->supervisor_pid, "version", TIERFS_VERSION, "mountpoint",
				   mountpoint, "passthrough", !fs->passthrough_off, "passthrough_off_reason",
				   fs->passthrough_off, "restarts", (int)fs->memory->restarts, "open_handles",
				   (int)open_table_count_handles(fs->table));
	json_object_set_new(status, "resend", json_boolean(filesystem_resends(fs)));
	json_object_set_new(status, "old_program", json_boolean(fs->memory->fell_back));
	json_object_set_new(status, "uptime_s",
			    json_real((double)(clock_steady_ns() - fs->started_ns) / NS_PER_S));
	waits_describe(fs->waits, status, control_allows(uid), uid);
	json_object_update_new(status, engine_status(fs->engine, control_allows(uid)));
	return status;
}

int query_answer(struct filesystem *fs, uint64_t ino, const char *name, uint32_t uid, char **ret)
{
	json_t *answer;
	if (g_str_equal(name, PROTOCOL_SOCKET)) {
		*ret = control_allows(uid) ? control_socket_path(fs) : NULL;
		return *ret ? 0 : -EPERM;
	}
	if (g_str_equal(name, PROTOCOL_STATUS))
		answer = query_status(fs, uid);
	else if (g_str_equal(name, PROTOCOL_WHERE))
		TRY(engine_where(fs->engine, ino, &answer));
	else if (g_str_equal(name, PROTOCOL_PASS))
		answer = json_pack("{sI,sI}", "inode", (json_int_t)ino, "pass",
				   (json_int_t)pass_for(uid, ino));
	else
		return -ENODATA;
	*ret = json_dumps(answer, JSON_COMPACT | JSON_REAL_PRECISION(15));
	json_decref(answer);
	return *ret ? 0 : -ENOMEM;
}
