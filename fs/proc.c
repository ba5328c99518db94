#include "proc.h"

#include "base/scope.h"

#include <linux/capability.h>
#include <string.h>

char *proc_read(uint32_t thread, const char *file)
{
	g_autofree char *path = g_strdup_printf("/proc/%u/%s", thread, file);
	char *text = NULL;
	return g_file_get_contents(path, &text, NULL, NULL) ? text : g_strdup("");
}

/* 0 if the status lacks the field. */
static uint64_t proc_number(const char *status, const char *field, unsigned base)
{
	const char *line = strstr(status, field);
	return line ? g_ascii_strtoull(line + strlen(field), NULL, base) : 0;
}

static bool proc_parse_groups(const char *line, struct caller *who)
{
	for (char *end;; line = end) {
		line += strspn(line, " \t");
		if (!g_ascii_isdigit(*line))
			return true;
		if (who->group_count == CALLER_GROUPS_MAX)
			return false;
		who->groups[who->group_count++] = (uint32_t)g_ascii_strtoull(line, &end, 10);
	}
}

/* A request names only one group, and says nothing of capabilities. Its caller is waiting, so the pid is its
 * own. */
void proc_identify(const struct fuse_in_header *header, struct caller *ret)
{
	*ret = (struct caller){header->uid, header->gid};
	g_autofree char *status = proc_read(header->pid, "status");
	const char *groups = strstr(status, "\nGroups:");
	ret->groups_known = groups && proc_parse_groups(groups + strlen("\nGroups:"), ret);
	/* Only root's count: anyone may have them all in a user namespace. */
	uint64_t capabilities = header->uid == 0 ? proc_number(status, "\nCapEff:", 16) : 0;
	ret->privileged = capabilities & (CAP_TO_MASK(CAP_DAC_OVERRIDE) | CAP_TO_MASK(CAP_DAC_READ_SEARCH));
}

uint64_t proc_pending_signals(uint32_t thread)
{
	g_autofree char *status = proc_read(thread, "status");
	return (proc_number(status, "\nSigPnd:", 16) | proc_number(status, "\nShdPnd:", 16)) &
	       ~proc_number(status, "\nSigBlk:", 16);
}

uint32_t proc_parent(uint32_t thread)
{
	g_autofree char *status = proc_read(thread, "status");
	return (uint32_t)proc_number(status, "\nPPid:", 10);
}
