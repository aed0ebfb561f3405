// Appends each line of its input to a file, durably, and echoes it once that is done. Nothing in it knows of failovers.
//
//   cc journal.c -I../include -L../../../target/release -lzerofs_fast -o journal
//   ./journal 10.0.0.1:5564,10.0.0.2:5564 /journal.txt

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>

#include <zerofs_fast.h>

static void fail(const char *what) {
    fprintf(stderr, "cannot %s: %s\n", what, zf_last_error());
    exit(1);
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s TARGETS PATH\n", argv[0]);
        return 2;
    }
    zf_client *client = zf_connect(argv[1], NULL);
    if (!client) fail("connect");
    zf_file *file = zf_open(client, argv[2], O_WRONLY | O_CREAT | O_APPEND, 0644);
    if (!file) fail("open the journal");
    // Should this lock ever be lost, the next write fails with ESTALE.
    if (zf_flock(file, LOCK_EX | LOCK_NB) < 0) fail("lock the journal");

    char *line = NULL;
    size_t capacity = 0;
    ssize_t len;
    while ((len = getline(&line, &capacity, stdin)) > 0) {
        if (zf_write(file, line, (size_t)len) < 0) fail("write");
        if (zf_fsync(file) < 0) fail("sync");
        fputs(line, stdout);
        fflush(stdout);
    }
    free(line);
    zf_close(file);
    zf_disconnect(client);
    return 0;
}
