# docker build -t rutile .
# docker run -p 127.0.0.1:6379:6379 -v rutile-data:/data rutile
#
# Arguments after the image's name are the server's. With none, protected mode is off, because a
# published port is never local: pass --requirepass before publishing it on another address.
# Docker's default seccomp profile refuses io_uring, so the server picks epoll.

FROM rust:1-trixie AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin rutile

FROM debian:trixie-slim
RUN useradd --system --uid 999 --user-group rutile && install -d -o rutile -g rutile /data
COPY --from=build /src/target/release/rutile /usr/local/bin/
USER rutile
WORKDIR /data
VOLUME /data
EXPOSE 6379
ENTRYPOINT ["rutile"]
CMD ["--protected-mode", "no"]
