/* The device flow (RFC 8628): the user types a code into a browser anywhere, while we poll. */
#include "broker/secrets/commands/login.h"
#include "common/log.h"

#define DEFAULT_INTERVAL (5 * CLOCK_SECOND)
#define SLOW_DOWN (5 * CLOCK_SECOND)
#define WAIT_MAX (CLOCK_SECOND * 60 * 30)

static bool prompt(const struct oauth *oauth, struct error *err)
{
    /* Google keeps the name from the RFC's drafts. */
    const char *page =
        oauth_text(oauth, "verification_uri") ?: oauth_text(oauth, "verification_url");
    const char *code = oauth_text(oauth, "user_code");
    if (!page || !code || !oauth_text(oauth, "device_code"))
        return FAIL(err, "the OAuth server's answer has no code for a device; check device_url");
    log_line("open %s and enter the code %s", page, code);
    return true;
}

static bool poll_for_token(struct login *login, const struct buf *form, struct error *err)
{
    const struct oauth *oauth = &login->oauth;
    int64_t interval = oauth_duration(oauth, "interval", DEFAULT_INTERVAL);
    int64_t deadline =
        clock_steady() + MIN(oauth_duration(oauth, "expires_in", WAIT_MAX), WAIT_MAX);

    while (clock_steady() + interval < deadline) {
        login_wait(login, interval);
        if (login_post(login, login->type_config->url, form, err))
            return true;
        struct span code = span_of(oauth_text(oauth, "error"));
        if (span_equal(code, SPAN("slow_down"))) {
            interval += SLOW_DOWN;
        } else if (oauth->is_passing) {
            log_line("%s; trying again", err->text);
            interval = MAX(2 * interval, oauth->back_off);
        } else if (!span_equal(code, SPAN("authorization_pending"))) {
            return false;
        }
    }
    return FAIL(err, "the code has expired; start again");
}

bool login_by_device(struct login *login, struct error *err)
{
    AUTO_BUF struct buf form = {0};
    oauth_add_wishes(&form, login->type_config);
    TRY(login_post(login, login->type_config->device_url, &form, err) &&
        prompt(&login->oauth, err));

    /* The two endpoints need not take the client's secret in the same way. */
    login->oauth.auth = login->type_config->client_auth;
    buf_clear(&form);
    oauth_add_field(&form, "grant_type", "urn:ietf:params:oauth:grant-type:device_code");
    oauth_add_field(&form, "device_code", oauth_text(&login->oauth, "device_code"));
    oauth_add_resource(&form, login->type_config);
    return poll_for_token(login, &form, err);
}
