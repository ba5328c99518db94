#include "pass.h"

#include <glib.h>
#include <sys/random.h>

static uint8_t secret[32];

int pass_init(struct error *err)
{
	return getrandom(secret, sizeof(secret), 0) < 0 ? error_sys(err, -errno, "cannot get random bytes")
							: 0;
}

int64_t pass_for(uint32_t uid, uint64_t ino)
{
	const uint64_t subject[] = {uid, ino};
	uint64_t digest[4];
	g_autoptr(GHmac) hmac = g_hmac_new(G_CHECKSUM_SHA256, secret, sizeof(secret));
	g_hmac_update(hmac, (const uint8_t *)subject, sizeof(subject));
	g_hmac_get_digest(hmac, (uint8_t *)digest, &(gsize){sizeof(digest)});
	return (int64_t)(digest[0] >> 1);
}
