# Builds the image that the Helm chart runs: two static binaries and nothing else.
ARG GO_IMAGE=golang:1.26

FROM --platform=$BUILDPLATFORM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=devel
RUN GOOS=linux GOARCH=$TARGETARCH deploy/build.sh "$VERSION" /out

FROM scratch
LABEL org.opencontainers.image.title=berth org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /out/berth /out/berth-scheduler /usr/bin/
COPY --from=build /out/LICENSE /out/THIRD-PARTY /usr/share/doc/berth/
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/berth"]
