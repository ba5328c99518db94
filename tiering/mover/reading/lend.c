#include "mover/reading/lend.h"

#include <fcntl.h>

int lend_turn(struct file *file, bool to_versions, struct error *err)
{
	struct tiers *tiers = file->tiers;
	if (file->lent == to_versions || file->open)
		return 0;
	file_release_copy(file);
	if (local_in_use(tiers->tier[file->tier].local, (struct local_name){file->content, file->serial},
			 false))
		return 0;
	/* In the index, since a mapping outlives a worker. It does not outlive a power cut, so no sync. */
	TRANSACTION(tiers->index);
	struct content content;
	if (index_get_content(tiers->index, file->content, &content) < 0)
		return index_commit(tiers->index, err);
	content.copy.lent = to_versions;
	index_put_content(tiers->index, &content);
	TRY(index_commit(tiers->index, err));
	file_note_content(file, &content);
	return 0;
}

int lend_attach(struct file *file)
{
	struct tiers *tiers = file->tiers;
	if (!file->plain || !file->lent || !tiers->tier[file->tier].local->has_leases)
		return 0;
	AUTO_CLOSE int fd = local_open_copy(tiers->tier[file->tier].local,
					    (struct local_name){file->content, file->serial}, O_RDONLY);
	return fd < 0 ? 0 : tiers->hooks.attach(tiers->hooks.arg, fd);
}
