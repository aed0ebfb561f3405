# From the top of the repository: docker build -f deploy/container/Dockerfile -t zerofs-fast .

FROM docker.io/library/rust:1.100-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin zerofs-fast \
 && strip target/release/zerofs-fast \
 && deploy/licences >licences-of-crates

FROM docker.io/library/debian:bookworm-slim
# The first two directories are where the configuration can put a volume and its cache.
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10564 --user-group --no-create-home --shell /usr/sbin/nologin zerofs-fast \
 && install -d -o zerofs-fast -g zerofs-fast /var/lib/zerofs-fast /var/cache/zerofs-fast /run/zerofs-fast
COPY --from=build /src/LICENSE-APACHE /src/LICENSE-MIT /src/licences-of-crates /usr/share/doc/zerofs-fast/
COPY --from=build /src/target/release/zerofs-fast /usr/local/bin/
COPY deploy/container/entrypoint /usr/local/bin/

# A number, so that Kubernetes can tell that it is not root.
USER 10564:10564
WORKDIR /var/lib/zerofs-fast
EXPOSE 5564 7000 9000 9091
ENTRYPOINT ["entrypoint"]
CMD ["run", "-c", "/etc/zerofs-fast/zerofs.toml"]
