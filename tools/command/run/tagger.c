#include "tagger.h"

#include "tools/command/process.h"
#include "tools/command/support.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

/* Longer lines are broken. Only the pages that a stream touches take memory. */
enum { MAX_LINE_BYTES = 1 << 20 };

typedef struct {
    char *tag;
    int target_fd;
    char *pending; /* the start of an unfinished line */
    size_t n_pending;
} stream_t;

struct tagger {
    stream_t *streams;
    struct pollfd *sources; /* fd -1 once a stream has ended */
    int n_streams, done_fd;
};

tagger_t *tagger_create(int max_streams)
{
    tagger_t *tagger = allocate(1, sizeof *tagger);
    tagger->streams = allocate((size_t)max_streams, sizeof *tagger->streams);
    tagger->sources = allocate((size_t)max_streams, sizeof *tagger->sources);
    return tagger;
}

int tagger_add_stream(tagger_t *tagger, int pe, int target_fd)
{
    pipe_t output = open_pipe();
    tagger->sources[tagger->n_streams] = (struct pollfd){.fd = output.read_fd, .events = POLLIN};
    tagger->streams[tagger->n_streams++] =
        (stream_t){.tag = text_of("[PE %d] ", pe), .target_fd = target_fd, .pending = allocate(MAX_LINE_BYTES, 1)};
    return output.write_fd;
}

static bool write_line(const stream_t *stream, char *line, size_t length)
{
    struct iovec parts[] = {{stream->tag, strlen(stream->tag)}, {line, length}, {"\n", 1}};
    struct iovec *part = parts, *end = parts + LENGTH_OF(parts);
    while (part < end) {
        ssize_t written = writev(stream->target_fd, part, (int)(end - part));
        if (written < 0 && errno != EAGAIN && errno != EINTR)
            return false;
        if (written < 0) {
            poll(&(struct pollfd){.fd = stream->target_fd, .events = POLLOUT}, 1, -1);
            continue;
        }
        for (; part < end && (size_t)written >= part->iov_len; part++)
            written -= (ssize_t)part->iov_len;
        if (part < end)
            *part = (struct iovec){(char *)part->iov_base + written, part->iov_len - (size_t)written};
    }
    return true;
}

/* False at the end of the stream, or when its target is gone: the PE then gets SIGPIPE, as it would untagged. */
static bool copy_available(stream_t *stream, int source_fd)
{
    ssize_t n_read = read(source_fd, stream->pending + stream->n_pending, MAX_LINE_BYTES - stream->n_pending);
    if (n_read < 0 && errno == EINTR)
        return true;
    bool ended = n_read <= 0;
    char *line = stream->pending, *end = line + stream->n_pending + (ended ? 0 : n_read);
    for (char *newline; (newline = memchr(line, '\n', (size_t)(end - line))); line = newline + 1)
        if (!write_line(stream, line, (size_t)(newline - line)))
            return false;

    stream->n_pending = (size_t)(end - line);
    if (stream->n_pending == MAX_LINE_BYTES || (ended && stream->n_pending > 0)) {
        ended |= !write_line(stream, line, stream->n_pending);
        stream->n_pending = 0;
    }
    memmove(stream->pending, line, stream->n_pending);
    return !ended;
}

static void *copy_streams(void *argument)
{
    tagger_t *tagger = argument;
    for (int n_open = tagger->n_streams; n_open > 0;) {
        if (poll(tagger->sources, (nfds_t)tagger->n_streams, -1) < 0)
            continue;
        for (int i = 0; i < tagger->n_streams; i++) {
            struct pollfd *source = &tagger->sources[i];
            if (source->revents && !copy_available(&tagger->streams[i], source->fd)) {
                close(source->fd);
                source->fd = -1;
                n_open--;
            }
        }
    }
    close(tagger->done_fd);
    return NULL;
}

int tagger_start(tagger_t *tagger)
{
    pipe_t done = open_pipe();
    tagger->done_fd = done.write_fd;
    pthread_t thread;
    int error = pthread_create(&thread, NULL, copy_streams, tagger);
    if (error)
        fail("cannot start a thread: %s. Raise the limit on processes (ulimit -u).", strerror(error));
    pthread_detach(thread);
    return done.read_fd;
}
