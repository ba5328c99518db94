/* Settings and the sources of keys that need no server. tests/system has the others. */
#include "scratch.h"

#include "../../tiering/store/s3/credentials.h"
#include "../../tiering/store/s3/profile.h"
#include "../../tiering/store/s3/sources.h"
#include "base/clock.h"

#include <microhttpd.h>
#include <netinet/in.h>
#include <sys/syscall.h>

#define SEED 5
#define KEYS(id) "aws_access_key_id = " id "\naws_secret_access_key = hush\n"
#define PRINTED(id, more) \
	"{\"Version\": 1, \"AccessKeyId\": \"" id "\", \"SecretAccessKey\": \"hush\"" more "}"

static struct error err;
static atomic_bool stopping;
static struct config_cold cold;
static struct s3_settings settings;
static struct s3_credentials *credentials;
static struct s3_keys keys;
static atomic_int skipped_s;

/* A test can put the wall clock forward. */
int clock_gettime(clockid_t clock, struct timespec *ret)
{
	int r = (int)syscall(SYS_clock_gettime, clock, ret);
	ret->tv_sec += clock == CLOCK_REALTIME ? skipped_s : 0;
	return r;
}

static void forget(void)
{
	g_clear_pointer(&credentials, s3_credentials_free);
	s3_keys_clear(&keys);
	s3_settings_clear(&settings);
	settings = (struct s3_settings){0};
}

static int enter(void **state)
{
	g_auto(GStrv) names = g_listenv();
	for (char **name = names; *name; name++)
		if (g_str_has_prefix(*name, "AWS_"))
			g_unsetenv(*name);
	g_setenv("AWS_EC2_METADATA_DISABLED", "true", TRUE);
	g_setenv("AWS_CONFIG_FILE", "config", TRUE);
	g_setenv("AWS_SHARED_CREDENTIALS_FILE", "credentials", TRUE);
	cold = (struct config_cold){.path = "s3://bucket/a", .instance_metadata = METADATA_AUTO};
	return scratch_enter(state);
}

static int leave(void **state)
{
	forget();
	skipped_s = 0;
	return scratch_leave(state);
}

static int load(void)
{
	forget();
	return s3_settings_load(&cold, &settings, &err);
}

/* The id of the keys, or the message. With no HTTP client, nothing here can reach the network. */
static const char *current(void)
{
	s3_keys_clear(&keys);
	if (s3_credentials_get(credentials, &keys, &err) == 0)
		return keys.id;
	assert_null(strstr(err.text, "hush"));
	return err.text;
}

static const char *found(void)
{
	if (load() < 0)
		return err.text;
	credentials = s3_credentials_new(&(struct s3_sources){&settings, NULL, &stopping});
	return current();
}

static void sources_rank_as_in_the_cli(void **state)
{
	assert_mentions(found(), "found no AWS credentials");
	scratch_write("config", "[default]\n" KEYS("config"));
	assert_string_equal(found(), "config");
	scratch_write("printed", PRINTED("process", ""));
	scratch_write("config", "[default]\n" KEYS("config") "credential_process = cat 'printed'\n");
	assert_string_equal(found(), "process");
	scratch_write("credentials", "[default]\n" KEYS("file") "[other]\n" KEYS("other"));
	assert_string_equal(found(), "file");
	g_setenv("AWS_PROFILE", "other", TRUE);
	assert_string_equal(found(), "other");
	g_setenv("AWS_ACCESS_KEY_ID", "environment", TRUE);
	assert_mentions(found(), "AWS_SECRET_ACCESS_KEY");
	g_setenv("AWS_SECRET_ACCESS_KEY", "hush", TRUE);
	assert_string_equal(found(), "environment");
	cold.profile = "default";
	assert_string_equal(found(), "file");
	cold.profile = "absent";
	assert_mentions(found(), "'absent' is in neither");
}

static void a_rewritten_file_is_read_again_and_a_broken_one_is_outlasted(void **state)
{
	scratch_write("credentials", "[default]\n" KEYS("one"));
	assert_string_equal(found(), "one");
	scratch_write("credentials", "[default]\naws_access_key_id = half\n");
	assert_string_equal(current(), "one");
	scratch_write("credentials", "[default]\n" KEYS("second"));
	assert_string_equal(current(), "second");
}

static void keys_are_renewed_before_they_expire(void **state)
{
	int64_t expiry_s = clock_wall_ns() / NS_PER_S + 600;
	g_autoptr(GDateTime) expiry = g_date_time_new_from_unix_utc(expiry_s);
	g_autofree char *when = g_date_time_format_iso8601(expiry);
	g_autofree char *printed = g_strdup_printf(PRINTED("old", ", \"Expiration\": \"%s\""), when);
	scratch_write("printed", printed);
	scratch_write("config", "[default]\ncredential_process = cat printed\n");
	assert_string_equal(found(), "old");
	scratch_write("printed", PRINTED("new", ""));
	skipped_s = 200;
	assert_string_equal(current(), "old");
	skipped_s = 400;
	assert_string_equal(current(), "new");
}

static void a_bad_profile_is_explained_without_its_secrets(void **state)
{
	static const char *const cases[][2] = {
		{"hush\n", "config: line 2 "},
		{"credential_process = sh -c 'echo hush; exit 3'\n", "failed with status 3"},
		{"credential_process = echo hush\n", "must print JSON"},
		{"credential_process = yes hush\n", "gave up on"},
		{"credential_process = ./absent hush\n", "No such file"},
		{"credential_process = echo 'hush\n", "quotes"},
		{"credential_process = echo '" PRINTED("a",
						       ", \"Expiration\": \"2001-01-01T00:00:00Z\"") "'\n",
		 "expired"},
		{"sso_account_id = 1\n", "export-credentials"},
		{"login_session = arn:aws:iam::1:user/a\n", "export-credentials"},
		{"role_arn = r\nsource_profile = default\n", "no keys to assume"},
		{"role_arn = r\ncredential_source = Ec2InstanceMetadata\n", "instance_metadata = true"},
		{"web_identity_token_file = token\n", "needs a role"},
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *text = g_strconcat("[default]\n", cases[i][0], NULL);
		scratch_write("config", text);
		assert_mentions(found(), cases[i][1]);
	}
}

static void layout_never_changes_a_profile(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	g_autofree char *token = g_strnfill(5000, '=');
	cold.profile = "a";
	for (unsigned round = 0; round < 300; round++) {
		const char *end =
			PICK(random, "\n", "\r\n", "\r", " \n\n", "\n# note\n", "\r\n  ; a = b\r\n");
		const char *is = PICK(random, "=", " = ", ": ", "\t=\t"),
			   *indent = PICK(random, "", "  ", "\t");
		g_autofree char *text = g_strjoin(
			"", PICK(random, "", "\xef\xbb\xbf"),
			PICK(random, "", "[profile ab]\nregion = other\n"),
			PICK(random, "[profile a]", "[ profile  a ]", "[profile \"a\"] # note"), end, indent,
			"s3 =", end, indent, "  region = nested", end, indent,
			PICK(random, "aws_access_key_id", "AWS_ACCESS_KEY_ID"), is, "id", end, indent,
			"aws_secret_access_key", is, "a/+:#b", end, indent, "aws_session_token", is, token,
			PICK(random, "", end, "\n[a]\naws_session_token = other"), NULL);
		scratch_write("config", text);
		assert_string_equal(found(), "id");
		assert_string_equal(keys.secret, "a/+:#b");
		assert_string_equal(keys.token, token);
		assert_string_equal(settings.region, "us-east-1");
	}
}

static void assert_located(const char *expected)
{
	assert_int_equal(load(), 0);
	g_autofree char *authority = NULL, *path = NULL;
	s3_settings_locate(&settings, settings.region, &authority, &path);
	g_autofree char *address = g_strconcat(authority, path, NULL);
	assert_string_equal(address, expected);
}

static void endpoints_rank_as_in_the_cli(void **state)
{
	assert_located("bucket.s3.us-east-1.amazonaws.com");
	g_setenv("AWS_DEFAULT_REGION", "cn-north-1", TRUE);
	cold.path = "s3://my.bucket";
	assert_located("s3.cn-north-1.amazonaws.com.cn/my.bucket");
	cold.path = "s3://b";
	scratch_write("config", "[default]\nendpoint_url = http://profile/\n");
	assert_located("profile/b");
	scratch_write("config",
		      "[default]\nservices = x\n[services x]\ns3 =\n  endpoint_url = http://service\n");
	assert_located("service/b");
	g_setenv("AWS_ENDPOINT_URL", "http://any:81/base/", TRUE);
	assert_located("any:81/base/b");
	g_setenv("AWS_ENDPOINT_URL_S3", "http://s3", TRUE);
	assert_located("s3/b");
	g_setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "True", TRUE);
	assert_located("b.s3.cn-north-1.amazonaws.com.cn");
	cold.endpoint = "https://own";
	cold.addressing = "virtual";
	assert_located("b.own");
	assert_string_equal(settings.sts_url, "https://own");
	cold.endpoint = "https://user:hush@own";
	assert_true(load() == -EINVAL && !strstr(err.text, "hush"));
}

static void aws_hosts_follow_the_partition_and_the_variant(void **state)
{
	cold.path = "s3://b";
	cold.region = "eusc-de-east-1";
	assert_located("b.s3.eusc-de-east-1.amazonaws.eu");
	cold.region = "us-isob-east-1";
	assert_located("b.s3.us-isob-east-1.sc2s.sgov.gov");
	cold.region = "us-east-2";
	g_setenv("AWS_USE_FIPS_ENDPOINT", "true", TRUE);
	assert_located("b.s3-fips.us-east-2.amazonaws.com");
	assert_string_equal(settings.sts_url, "https://sts-fips.us-east-2.amazonaws.com");
	scratch_write("config", "[default]\ns3 =\n  use_dualstack_endpoint = True\n");
	assert_located("b.s3-fips.dualstack.us-east-2.amazonaws.com");
	cold.path = "s3://b--use1-az4--x-s3";
	assert_mentions(found(), "directory bucket");
}

/* Only the settings are loaded, so nothing is contacted. */
static void only_aws_itself_brings_its_sts_and_instance_metadata(void **state)
{
	static const struct {
		char *endpoint;
		bool aws;
	} cases[] = {
		{NULL, true},
		{"https://s3.amazonaws.com", true},
		{"https://S3-fips.dualstack.us-gov-west-1.amazonaws.com", true},
		{"https://bucket.vpce-1a2b-3c.s3.us-east-1.vpce.amazonaws.com", true},
		{"https://s3.cn-north-1.amazonaws.com.cn", true},
		{"http://ec2-192-0-2-1.compute-1.amazonaws.com:9000", false},
		{"https://s3-front-12.us-east-1.elb.amazonaws.com", false},
		{"https://s3.amazonaws.com.example.com", false},
		{"http://127.0.0.1:9000", false},
	};
	g_setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:9", TRUE);
	assert_true(load() == 0 && !settings.metadata_url);
	g_unsetenv("AWS_EC2_METADATA_DISABLED");
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		cold.endpoint = cases[i].endpoint;
		assert_int_equal(load(), 0);
		assert_int_equal(settings.metadata_url != NULL, cases[i].aws);
		assert_int_equal(settings.sts_guessed, !cases[i].aws);
		assert_string_equal(settings.sts_url,
				    cases[i].aws ? "https://sts.us-east-1.amazonaws.com" : cold.endpoint);
	}
	cold.endpoint = NULL;
	cold.instance_metadata = METADATA_OFF;
	assert_true(load() == 0 && !settings.metadata_url);
}

static enum MHD_Result answer_as_metadata(void *asked, struct MHD_Connection *connection, const char *path,
					  const char *method, const char *version, const char *data,
					  size_t *data_bytes, void **request)
{
	++*(atomic_int *)asked;
	const char *token =
		MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "x-aws-ec2-metadata-token");
	const char *text = g_str_equal(method, "PUT")          ? "t"
			   : g_strcmp0(token, "t") != 0        ? ""
			   : g_str_has_suffix(path, "/region") ? "eu-north-1"
			   : g_str_has_suffix(path, "/")
				   ? "r"
				   : PRINTED("instance", ", \"Expiration\": \"2001-01-01T00:00:00Z\"");
	struct MHD_Response *response =
		MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_PERSISTENT);
	enum MHD_Result result = MHD_queue_response(connection, *text ? 200 : 401, response);
	MHD_destroy_response(response);
	return result;
}

/* It fetches keys from a mock on loopback, and sends no request with them. */
static void an_instance_role_is_the_last_source_by_default(void **state)
{
	atomic_int asked = 0;
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	struct MHD_Daemon *mock =
		MHD_start_daemon(MHD_USE_INTERNAL_POLLING_THREAD, 0, NULL, NULL, answer_as_metadata, &asked,
				 MHD_OPTION_SOCK_ADDR, &address, MHD_OPTION_END);
	assert_non_null(mock);
	g_autofree char *url = g_strdup_printf("http://127.0.0.1:%u/",
					       MHD_get_daemon_info(mock, MHD_DAEMON_INFO_BIND_PORT)->port);
	g_setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", url, TRUE);
	g_unsetenv("AWS_EC2_METADATA_DISABLED");
	assert_int_equal(load(), 0);
	assert_string_equal(settings.metadata_url, url);
	struct s3_sources sources = {&settings, http_new(NULL, &stopping), &stopping};
	credentials = s3_credentials_new(&sources);

	scratch_write("config", "[default]\n" KEYS("config"));
	assert_string_equal(current(), "config");
	assert_int_equal(asked, 0);
	scratch_write("config", "");
	assert_string_equal(current(), "instance"); /* Though past their time, as in an outage of AWS's. */
	assert_string_equal(keys.region, "eu-north-1");

	MHD_stop_daemon(mock);
	s3_keys_clear(&keys);
	assert_int_equal(s3_keys_fetch(&sources, &keys, &err), -EHOSTUNREACH);
	assert_mentions(err.text, "found no AWS credentials");
	http_free(sources.http);
}

static void a_container_token_goes_only_to_safe_places(void **state)
{
	assert_true(s3_container_url_is_safe("http://127.0.0.1:81/keys"));
	assert_true(s3_container_url_is_safe("https://example.com/keys"));
	assert_false(s3_container_url_is_safe("http://example.com/keys"));
	assert_false(s3_container_url_is_safe("http://127.0.0.1.example.com/"));
	assert_false(s3_container_url_is_safe("http://127.0.0.1@example.com/"));
	assert_false(s3_container_url_is_safe("file:///keys"));
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, enter, leave)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(sources_rank_as_in_the_cli),
		TEST(a_rewritten_file_is_read_again_and_a_broken_one_is_outlasted),
		TEST(keys_are_renewed_before_they_expire),
		TEST(a_bad_profile_is_explained_without_its_secrets),
		TEST(layout_never_changes_a_profile),
		TEST(endpoints_rank_as_in_the_cli),
		TEST(aws_hosts_follow_the_partition_and_the_variant),
		TEST(only_aws_itself_brings_its_sts_and_instance_metadata),
		TEST(an_instance_role_is_the_last_source_by_default),
		TEST(a_container_token_goes_only_to_safe_places),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
