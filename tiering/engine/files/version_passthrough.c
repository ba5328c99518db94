#include "version_passthrough.h"

#include "file_table.h"
#include "index/contents.h"
#include "tracer.h"

#include <fcntl.h>

int version_passthrough_turn(struct file *file, bool to_versions, struct error *err)
{
	struct engine *engine = file->engine;
	if (file->for_versions == to_versions || file->open)
		return 0;
	file_release_copy(file);
	if (local_in_use(file_local(file), file_copy_name(file), false))
		return 0;
	/* In the index, since a mapping outlives a worker. It does not outlive a power cut, so no sync. */
	TRANSACTION(engine->index);
	struct content content;
	if (index_get_content(engine->index, file->content, &content) < 0)
		return index_commit(engine->index, err);
	content.copy.for_versions = to_versions;
	index_put_content(engine->index, &content);
	TRY(index_commit(engine->index, err));
	file_note_content(file, &content);
	return 0;
}

int version_passthrough_attach(struct file *file)
{
	struct engine *engine = file->engine;
	if (!file->plain || !file->for_versions || !file_local(file)->has_leases ||
	    tracer_wants_reads(engine, file->size_bytes))
		return 0;
	AUTO_CLOSE int fd = local_open_copy(file_local(file), file_copy_name(file), O_RDONLY);
	return fd < 0 ? 0 : engine->hooks.attach(engine->hooks.arg, fd);
}
