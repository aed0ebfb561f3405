// Calls every function of the header, rightly and wrongly. tests/pair/libraries.rs runs it with the targets of a pair.

#define _GNU_SOURCE
#include <zerofs_fast.h>

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#define CHECK(holds) check(holds, #holds, __LINE__)
#define FAILS(call, code) (errno = 0, check((call) == -1 && errno == (code), #call, __LINE__))
#define REFUSED(call, code) FAILS((call) ? 0 : -1, code)

enum { THREADS = 4, ROUNDS = 50 };
static const zf_user ROOT = {0, 0};
static const char *targets;

static void check(int holds, const char *text, int line) {
    if (holds) return;
    fprintf(stderr, "line %d: %s (errno %d: %s)\n", line, text, errno, zf_last_error());
    exit(1);
}

static zf_client *connect_as(const zf_user *user) {
    zf_options options = {.aname = "/api", .user = user, .msize = 64 << 10, .connect_timeout_ms = 60000};
    zf_client *fs = zf_connect(targets, &options);
    CHECK(fs != NULL);
    return fs;
}

static zf_file *must_open(zf_client *fs, const char *path, int flags) {
    zf_file *file = zf_open(fs, path, flags, 0600);
    CHECK(file != NULL);
    return file;
}

static void data(zf_client *fs) {
    static char out[300000], in[sizeof out + 1];
    for (size_t i = 0; i < sizeof out; i++) out[i] = (char)(i % 251);
    zf_metadata found;
    zf_file *file = must_open(fs, "f", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC);
    CHECK(zf_write(file, out, sizeof out) == sizeof out && zf_lseek(file, 0, SEEK_CUR) == sizeof out);
    CHECK(zf_lseek(file, 0, SEEK_SET) == 0 && zf_read(file, in, sizeof in) == sizeof out);
    CHECK(!memcmp(in, out, sizeof out) && zf_read(file, in, 1) == 0 && zf_read(file, NULL, 0) == 0);
    CHECK(zf_ftruncate(file, 0) == 0 && zf_pwrite(file, "ab", 2, 1 << 20) == 2 && zf_fsync(file) == 0);
    CHECK(zf_lseek(file, 0, SEEK_DATA) == 1 << 20 && zf_lseek(file, 0, SEEK_HOLE) == 0);
    CHECK(zf_lseek(file, -1, SEEK_END) == (1 << 20) + 1 && zf_pread(file, in, 9, 1 << 20) == 2 && in[1] == 'b');
    FAILS(zf_lseek(file, -1, SEEK_SET), EINVAL);
    FAILS(zf_pread(file, in, 1, -1), EINVAL);
    FAILS(zf_write(file, out, SIZE_MAX), EINVAL);
    FAILS(zf_write(file, NULL, 1), EINVAL);
    FAILS(zf_read(file, NULL, 1), EINVAL);
    FAILS(zf_fstat(file, NULL), EINVAL);

    zf_file *log = must_open(fs, "f", O_WRONLY | O_TRUNC | O_APPEND | O_SYNC), *reader = must_open(fs, "f", O_RDONLY);
    CHECK(zf_pwrite(file, "1", 1, 0) == 1 && zf_write(log, "2", 1) == 1);
    FAILS(zf_read(log, in, 1), EBADF);
    FAILS(zf_write(reader, "x", 1), EBADF);
    FAILS(zf_ftruncate(reader, 0), EINVAL);
    REFUSED(zf_open(fs, "f", O_RDWR | O_CREAT | O_EXCL, 0), EEXIST);
    REFUSED(zf_open(fs, "f", O_RDONLY | O_DIRECTORY, 0), ENOTDIR);
    REFUSED(zf_open(fs, "f", O_RDWR | O_DIRECTORY | O_TRUNC, 0), EINVAL);
    REFUSED(zf_open(fs, "f", O_RDWR | O_TMPFILE, 0), EINVAL);
    CHECK(zf_fstat(reader, &found) == 0 && found.size == 2 && found.mode == (S_IFREG | 0600));
    CHECK(zf_close(file) == 0 && zf_close(log) == 0 && zf_close(reader) == 0);
}

static void names_and_attributes(zf_client *fs) {
    char text[16];
    zf_metadata found;
    CHECK(zf_mkdir(fs, "d", 0750) == 0 && zf_link(fs, "f", "d/hard") == 0 && zf_symlink(fs, "../f", "d/soft") == 0);
    CHECK(zf_readlink(fs, "d/soft", text, sizeof text) == 4 && !memcmp(text, "../f", 4));
    FAILS(zf_readlink(fs, "d/soft", text, 3), ERANGE);
    CHECK(zf_chmod(fs, "d/soft", 0640) == 0 && zf_chown(fs, "d/soft", 5, -1, 0) == 0);
    CHECK(zf_chown(fs, "d/soft", 6, 7, AT_SYMLINK_NOFOLLOW) == 0);
    CHECK(zf_utimens(fs, "f", (zf_time){1, 2}, (zf_time){3, 4}, 0) == 0);
    CHECK(zf_utimens(fs, "f", (zf_time){0, UTIME_NOW}, (zf_time){0, UTIME_OMIT}, 0) == 0);
    FAILS(zf_utimens(fs, "f", (zf_time){0, -1}, (zf_time){0, 0}, 0), EINVAL);
    CHECK(zf_stat(fs, "d/soft", &found) == 0 && found.mode == (S_IFREG | 0640) && found.nlink == 2);
    CHECK(found.uid == 5 && found.gid == 0 && found.atime.sec > 1 && found.mtime.sec == 3 && found.mtime.nsec == 4);
    CHECK(zf_lstat(fs, "d/soft", &found) == 0 && S_ISLNK(found.mode) && found.uid == 6);

    CHECK(zf_setxattr(fs, "f", "user.a", "xyz", 3, XATTR_CREATE) == 0 && zf_getxattr(fs, "f", "user.a", NULL, 0) == 3);
    CHECK(zf_getxattr(fs, "f", "user.a", text, 3) == 3 && !memcmp(text, "xyz", 3));
    CHECK(zf_listxattr(fs, "f", text, sizeof text) == 7 && !strcmp(text, "user.a"));
    CHECK(zf_removexattr(fs, "f", "user.a") == 0);
    FAILS(zf_setxattr(fs, "f", "user.a", "", 0, XATTR_REPLACE), ENODATA);

    FAILS(zf_rename(fs, "d/hard", "d/soft", RENAME_NOREPLACE), EEXIST);
    CHECK(zf_rename(fs, "d/hard", "d/soft", RENAME_EXCHANGE) == 0 && zf_unlink(fs, "d/soft") == 0);
    zf_dir_entry entry;
    zf_dir *dir = zf_opendir(fs, "d");
    FAILS(zf_readdir(dir, NULL), EINVAL);
    CHECK(zf_readdir(dir, &entry) == 1 && !strcmp(entry.name, "hard") && S_ISLNK(entry.metadata.mode));
    CHECK(zf_readdir(dir, &entry) == 0 && zf_closedir(dir) == 0);
    FAILS(zf_rmdir(fs, "d"), ENOTEMPTY);
    CHECK(zf_rename(fs, "d/hard", "moved", 0) == 0 && zf_rmdir(fs, "d") == 0);

    zf_usage usage;
    zf_file *root = must_open(fs, "/", O_RDONLY | O_DIRECTORY);
    CHECK(zf_fsync(root) == 0 && zf_close(root) == 0 && zf_sync(fs) == 0);
    CHECK(zf_statfs(fs, &usage) == 0 && usage.max_name_len == 255 && usage.blocks > 0);
    zf_client *stranger = connect_as(&(zf_user){1000, 1000});
    REFUSED(zf_open(stranger, "f", O_RDONLY, 0), EACCES);
    CHECK(zf_disconnect(stranger) == 0);
}

static void nulls(zf_client *fs) {
    char text[1];
    zf_metadata found;
    zf_time now = {0, UTIME_NOW};
    REFUSED(zf_connect(NULL, NULL), EINVAL);
    REFUSED(zf_connect("127.0.0.1:x", NULL), EINVAL);
    CHECK(strstr(zf_last_error(), "port") != NULL);
    // Once without a client, and once without a path.
    for (int round = 0; round < 2; round++) {
        zf_client *client = round ? fs : NULL;
        const char *path = round ? NULL : "f";
        REFUSED(zf_open(client, path, O_RDONLY, 0), EINVAL);
        CHECK(!strcmp(zf_last_error(), round ? "path is NULL" : "client is NULL"));
        REFUSED(zf_opendir(client, path), EINVAL);
        FAILS(zf_stat(client, path, &found) & zf_lstat(client, path, &found) & zf_chmod(client, path, 0), EINVAL);
        FAILS(zf_chown(client, path, 0, 0, 0) & zf_utimens(client, path, now, now, 0), EINVAL);
        FAILS(zf_mkdir(client, path, 0) & zf_rmdir(client, path) & zf_unlink(client, path), EINVAL);
        FAILS(zf_rename(client, "f", path, 0) & zf_link(client, path, "g") & zf_symlink(client, path, "g"), EINVAL);
        FAILS(zf_readlink(client, path, text, 1) & zf_listxattr(client, path, text, 1), EINVAL);
        FAILS(zf_getxattr(client, "f", path, text, 1) & zf_setxattr(client, "f", path, text, 1, 0), EINVAL);
        FAILS(zf_removexattr(client, "f", path) & zf_stat(client, "f", NULL) & zf_statfs(client, NULL), EINVAL);
    }
    FAILS(zf_sync(NULL) & zf_shutdown(NULL) & zf_disconnect(NULL) & zf_close(NULL) & zf_closedir(NULL), EINVAL);
    FAILS(zf_read(NULL, text, 1) & zf_write(NULL, "", 1) & zf_pread(NULL, text, 1, 0) & zf_pwrite(NULL, "", 1, 0), EINVAL);
    FAILS(zf_lseek(NULL, 0, SEEK_SET) & zf_ftruncate(NULL, 0) & zf_fsync(NULL) & zf_fstat(NULL, &found), EINVAL);
    FAILS(zf_flock(NULL, LOCK_EX) & zf_lock_range(NULL, LOCK_EX, 0, 0) & zf_readdir(NULL, NULL), EINVAL);
}

static void *write_rounds(void *file) {
    CHECK(!strcmp(zf_last_error(), ""));
    for (int round = 0; round < ROUNDS; round++) CHECK(zf_write(file, "x", 1) == 1);
    FAILS(zf_fsync(NULL), EINVAL);
    return NULL;
}

static void *wait_for_lock(void *file) {
    FAILS(zf_flock(file, LOCK_EX), ENOTCONN);
    return NULL;
}

static void locks_threads_and_fork(zf_client *fs) {
    zf_client *rival = connect_as(&ROOT);
    zf_file *ours = must_open(fs, "shared", O_RDWR | O_CREAT), *theirs = must_open(rival, "shared", O_RDWR);
    CHECK(zf_flock(ours, LOCK_SH) == 0 && zf_lock_range(ours, LOCK_EX, 5, 10) == 0);
    FAILS(zf_lock_range(theirs, LOCK_SH | LOCK_NB, 14, 1), EWOULDBLOCK);
    FAILS(zf_lock_range(theirs, LOCK_SH, INT64_MAX, 2), EOVERFLOW);
    CHECK(zf_lock_range(theirs, LOCK_EX | LOCK_NB, 15, 0) == 0 && zf_lock_range(ours, LOCK_UN, 0, 0) == 0);
    CHECK(zf_lock_range(theirs, LOCK_EX | LOCK_NB, 0, 0) == 0);

    int status;
    if (fork() == 0) {
        FAILS(zf_write(ours, "child", 5), ENOTCONN);
        CHECK(strstr(zf_last_error(), "fork") && zf_close(ours) == 0 && zf_disconnect(fs) == 0);
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
    FAILS(zf_flock(theirs, LOCK_EX | LOCK_NB), EWOULDBLOCK);

    pthread_t waiter, writers[THREADS];
    zf_metadata found;
    FAILS(zf_unlink(fs, NULL), EINVAL);
    CHECK(pthread_create(&waiter, NULL, wait_for_lock, theirs) == 0);
    for (int i = 0; i < THREADS; i++) CHECK(pthread_create(&writers[i], NULL, write_rounds, theirs) == 0);
    for (int i = 0; i < THREADS; i++) CHECK(pthread_join(writers[i], NULL) == 0);
    CHECK(!strcmp(zf_last_error(), "path is NULL") && zf_fstat(ours, &found) == 0 && found.size == THREADS * ROUNDS);
    CHECK(zf_shutdown(rival) == 0 && pthread_join(waiter, NULL) == 0 && zf_disconnect(rival) == 0);
    FAILS(zf_fsync(theirs), ENOTCONN);
    CHECK(zf_close(theirs) == 0 && zf_close(ours) == 0);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    alarm(120);
    targets = argv[1];
    zf_client *top = zf_connect(targets, &(zf_options){.user = &ROOT});
    CHECK(zf_mkdir(top, "/api", 0755) == 0 && zf_disconnect(top) == 0);
    zf_client *fs = connect_as(&ROOT);
    data(fs);
    names_and_attributes(fs);
    nulls(fs);
    locks_threads_and_fork(fs);
    return zf_disconnect(fs);
}
