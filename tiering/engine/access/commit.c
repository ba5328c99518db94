#include "commit.h"

#include "base/crash.h"
#include "engine/core/engine.h"
#include "engine/description.h"
#include "index/namespace.h"
#include "index/pending.h"

int call_load_inode(struct call *call, uint64_t ino, struct inode *ret)
{
	int r = ino_is_version(ino) ? -EROFS : index_get_inode(call->engine->index, ino, ret);
	return r == -ENOENT ? -ESTALE : r;
}

int call_commit(struct call *call, uint64_t ino)
{
	struct index *index = call->engine->index;
	struct receipt receipt;
	if (call->issue_receipt(call, &receipt))
		index_put_answered(index, receipt.slot,
				   &(struct answered){receipt.connection, receipt.unique, ino});
	TRY(index_commit(index, &call->err));
	call->changed_ino = ino;
	CRASH_POINT("request.committed");
	return 0;
}
