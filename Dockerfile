# Any Debian 12 image will do as BASE.
ARG BASE=docker.io/library/debian:12-slim

FROM ${BASE} AS build
WORKDIR /src
COPY deploy/install-deps.sh deploy/
RUN deploy/install-deps.sh build
COPY . .
ARG CMAKE_FLAGS=
RUN cmake -S . -B build -G Ninja -DROWCALL_TESTS=OFF ${CMAKE_FLAGS} \
 && cmake --build build --parallel "$(nproc)" --target rowcall rowcall-loadtest rowcall-server \
 && install -D -t /out build/bin/rowcall build/bin/rowcall-loadtest build/bin/rowcall-server

FROM ${BASE}
COPY deploy/install-deps.sh /tmp/deploy/
RUN /tmp/deploy/install-deps.sh runtime \
 && rm -rf /tmp/deploy /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
 && useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin rowcall \
 && install -d -o rowcall -g rowcall /data
COPY --from=build /out/ /usr/local/bin/

# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
ENV ROWCALL_LISTEN=0.0.0.0:7400
EXPOSE 7400
# With TLS, set ROWCALL_HEALTH_LISTEN to give this check a plain-text port.
HEALTHCHECK --interval=5s --timeout=6s --start-period=30m \
  CMD address="${ROWCALL_HEALTH_LISTEN:-$ROWCALL_LISTEN}"; rowcall health --target "127.0.0.1:${address##*:}"
ENTRYPOINT ["rowcall-server"]
