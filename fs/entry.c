#include "entry.h"

#include "request.h"

static const double validity_s[] = {[VALID_NOW] = 0, [VALID_BRIEFLY] = 1, [VALID_UNTIL_STALE] = 86400};

struct fuse_entry_param entry_from(const struct description *description)
{
	return (struct fuse_entry_param){
		.ino = description->stat.st_ino,
		.attr = description->stat,
		.attr_timeout = validity_s[description->attributes],
		.entry_timeout = validity_s[description->name],
	};
}

void entry_reply(fuse_req_t req, int result, const struct description *description)
{
	if (result) {
		request_end(req, result);
		return;
	}
	struct fuse_entry_param entry = entry_from(description);
	fuse_reply_entry(req, &entry);
}

void entry_reply_attributes(fuse_req_t req, int result, const struct description *description)
{
	if (result)
		request_end(req, result);
	else
		fuse_reply_attr(req, &description->stat, validity_s[description->attributes]);
}
