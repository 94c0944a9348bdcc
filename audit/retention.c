#include "audit/retention.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <unistd.h>

#include "audit/retention_scan.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/log.h"
#include "common/state.h"
#include "common/thread.h"

/* A round follows each rotation. Without one, rounds are at most this far apart. */
#define INTERVAL_MAX (CLOCK_SECOND * 60 * 10)
#define ROUNDS_PER_AGE 8

struct retention {
    struct journal *journal;
    struct survey_terms terms;
    bool is_outdated; /* the survey under way began on other terms */
    char *logs, *seals;
    int64_t due;   /* on the steady clock */
    uint64_t file; /* the journal's, when the last round began */
    bool has_complained;
    struct buf records; /* `prune` records that wait for room on a full disk */

    enum {
        RESTING,
        SURVEYING,
        REMOVING
    } step;
    pthread_t thread;

    /* The thread's, while there is one. */
    int lock; /* on the directory of seals: one instance prunes at a time */
    struct survey survey;
    struct buf notes[SURVEY_CUTS_MAX];
    bool has_failed;
    struct error failure;
};

struct retention *retention_new(const char *state, struct journal *journal, const char *policy)
{
    struct retention *self = NEW(struct retention);
    self->journal = journal;
    self->terms = (struct survey_terms){.settings.keep = UINT64_MAX, .policy = policy};
    self->logs = state_path(state, STATE_AUDIT);
    self->seals = state_path(state, CHAIN_SEALS);
    self->due = INT64_MAX;
    self->file = journal_file(journal);
    self->lock = -1;
    return self;
}

static bool survey_alone(struct retention *self, struct error *err)
{
    self->lock = open(self->seals, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (self->lock >= 0 && flock(self->lock, LOCK_EX | LOCK_NB) == 0)
        return survey_take(&self->survey, err);
    self->survey.has_more = errno == EWOULDBLOCK;
    return self->survey.has_more || FAIL_ERRNO(err, "cannot lock %s", self->seals);
}

static void *run_survey(void *context)
{
    struct retention *self = context;
    self->has_failed = !survey_alone(self, &self->failure);
    if (!self->survey.cut_count)
        file_close(&self->lock);
    return NULL;
}

static bool remove_file(const char *path, struct error *err)
{
    return unlink(path) == 0 || errno == ENOENT || FAIL_ERRNO(err, "cannot remove %s", path);
}

/* The seal's file has room left in its block, so this takes no more of the disk. */
static bool append_to_seal(const char *path, struct span note, struct error *err)
{
    AUTO_FD int fd = open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    AUTO_BUF struct buf text = {0};
    if (fd < 0 || !file_read_fd(fd, SURVEY_SIGNED_SIZE_MAX, &text, err))
        return FAIL_ERRNO(err, "cannot read %s", path);

    struct span contents = buf_span(&text);
    off_t end = (off_t)chain_take_seal(&contents).len;
    if (lseek(fd, end, SEEK_SET) < 0 || !file_write_fd(fd, note, err) || fdatasync(fd) < 0)
        return FAIL_ERRNO(err, "cannot write %s", path);
    return true;
}

static bool carry_out(const struct retention *self, const struct cut *cut, struct span note,
                      struct error *err)
{
    AUTO_FREE char *note_path = chain_pruning_path(self->seals, cut->chain);
    AUTO_FREE char *seal_path = chain_seal_path(self->seals, cut->chain);

    if (cut->file_count && !file_replace(note_path, note, 0600, err))
        TRY(file_is_disk_full(errno) && append_to_seal(seal_path, note, err));
    for (size_t i = 0; i < cut->file_count; i++) {
        AUTO_FREE char *path = chain_file_path(self->logs, cut->chain, cut->files[i]);
        TRY(remove_file(path, err));
    }
    return !cut->is_whole || (remove_file(seal_path, err) && remove_file(note_path, err));
}

static void *run_removal(void *context)
{
    struct retention *self = context;
    for (size_t i = 0; i < self->survey.cut_count; i++) {
        if (!carry_out(self, &self->survey.cuts[i], buf_span(&self->notes[i]), &self->failure))
            self->has_failed = true;
    }
    file_close(&self->lock);
    return NULL;
}

static const char *reason_for(const struct cut *cut)
{
    return cut->is_for_age ? "max_age" : "keep";
}

static bool write_records(struct retention *self, struct error *err)
{
    TRY(!buf_len(&self->records) || journal_append(self->journal, &self->records, err));
    buf_clear(&self->records);
    return true;
}

/* The records cannot be written until their files have gone, so standard error has them first. */
static void proceed_on_full_disk(struct retention *self)
{
    for (size_t i = 0; i < self->survey.cut_count; i++) {
        const struct cut *cut = &self->survey.cuts[i];
        if (!cut->file_count)
            continue;
        uint64_t last = cut->files[cut->file_count - 1];
        log_line("the disk is full; removing files %" PRIu64 " to %" PRIu64
                 " of the audit chain %s, as audit.%s says",
                 cut->files[0], last, cut->chain, reason_for(cut));
        if (strcmp(cut->chain, journal_chain(self->journal)) == 0)
            journal_release(self->journal, last);
    }
}

static bool record_cuts(struct retention *self)
{
    struct buf *lines = &self->records;
    size_t waiting = buf_len(lines);
    for (size_t i = 0; i < self->survey.cut_count; i++) {
        const struct cut *cut = &self->survey.cuts[i];
        if (!cut->file_count)
            continue;
        uint64_t last = cut->files[cut->file_count - 1];
        chain_format_pruning(&self->notes[i], cut->chain, last, journal_key(self->journal));
        chain_begin_line(lines, "prune");
        buf_printf(lines,
                   ",\"chain\":\"%s\",\"first\":%" PRIu64 ",\"last\":%" PRIu64 ",\"bytes\":%" PRIu64
                   ",\"whole\":%s,\"reason\":\"%s\"",
                   cut->chain, cut->files[0], last, cut->bytes, cut->is_whole ? "true" : "false",
                   reason_for(cut));
        chain_end_line(lines);
    }
    if (write_records(self, &self->failure))
        return true;
    self->has_failed = !journal_is_disk_full(self->journal);
    if (self->has_failed)
        buf_truncate(lines, waiting);
    else
        proceed_on_full_disk(self);
    return !self->has_failed;
}

static void end_round(struct retention *self)
{
    if (self->has_failed && !self->has_complained)
        log_line("cannot prune the audit log, which may outgrow audit.keep: %s",
                 self->failure.text);
    self->has_complained = self->has_failed;
    if (self->survey.has_more && !self->has_failed)
        self->due = 0;

    for (size_t i = 0; i < self->survey.cut_count; i++)
        buf_free(&self->notes[i]);
    survey_clear(&self->survey);
    file_close(&self->lock);
    self->has_failed = false;
    self->step = RESTING;
}

static void start_thread(struct retention *self, void *(*run)(void *))
{
    int failure = thread_start(&self->thread, run, self);
    if (!failure)
        return;
    self->has_failed = !FAIL(&self->failure, "cannot start a thread: %s", strerror(failure));
    end_round(self);
}

static void begin_round(struct retention *self)
{
    int64_t max_age = self->terms.settings.max_age;
    self->due = clock_steady() + MIN(max_age ? max_age / ROUNDS_PER_AGE : INT64_MAX, INTERVAL_MAX);
    self->file = journal_file(self->journal);
    if (!max_age && self->terms.settings.keep == UINT64_MAX)
        return;
    self->survey =
        (struct survey){self->logs,  self->seals,  journal_chain(self->journal), self->file,
                        self->terms, clock_wall(), journal_key(self->journal)};
    self->is_outdated = false;
    self->step = SURVEYING;
    start_thread(self, run_survey);
}

/* The thread has ended. */
static void take_next_step(struct retention *self)
{
    if (self->step == SURVEYING && self->survey.cut_count && !self->is_outdated &&
        record_cuts(self)) {
        self->step = REMOVING;
        start_thread(self, run_removal);
    } else {
        end_round(self);
    }
}

void retention_tick(struct retention *self)
{
    struct error ignored;
    if (self->step != RESTING && pthread_tryjoin_np(self->thread, NULL) == 0)
        take_next_step(self);
    write_records(self, &ignored);
    if (self->step == RESTING &&
        (clock_steady() >= self->due || self->file != journal_file(self->journal)))
        begin_round(self);
}

static void finish_round(struct retention *self)
{
    struct error ignored;
    while (self->step != RESTING) {
        pthread_join(self->thread, NULL);
        take_next_step(self);
    }
    write_records(self, &ignored);
}

void retention_configure(struct retention *self, const struct audit_settings *settings,
                         struct file_stamp stamp)
{
    /* Nothing can be served meanwhile, and the start or the reload may need the room itself. */
    bool waits = journal_is_disk_full(self->journal);

    self->terms.settings = *settings;
    self->terms.stamp = stamp;
    self->is_outdated = true;
    if (waits)
        finish_round(self);
    self->due = 0;
    if (self->step == RESTING)
        begin_round(self);
    if (waits)
        finish_round(self);
}

void retention_close(struct retention *self)
{
    finish_round(self);
    buf_free(&self->records);
    mem_free(self->logs);
    mem_free(self->seals);
    mem_free(self);
}
