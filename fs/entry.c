#include "entry.h"

#include "base/clock.h"
#include "request.h"

static double entry_timeout_s(const struct description *description, enum validity validity)
{
	static const double fixed_s[] = {[VALID_NOW] = 0, [VALID_BRIEFLY] = 1, [VALID_UNTIL_STALE] = 86400};
	return validity == VALID_FOR ? (double)description->valid_ns / NS_PER_S : fixed_s[validity];
}

struct fuse_entry_param entry_from(const struct description *description)
{
	return (struct fuse_entry_param){
		.ino = description->stat.st_ino,
		.attr = description->stat,
		.attr_timeout = entry_timeout_s(description, description->attributes),
		.entry_timeout = entry_timeout_s(description, description->name),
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
		fuse_reply_attr(req, &description->stat,
				entry_timeout_s(description, description->attributes));
}
