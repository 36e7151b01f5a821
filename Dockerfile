# Any Debian-like image with Python 3.11 or later and its venv module will do.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
# The simulator and `report --plot` need these, and serving never loads them. "" keeps them.
ARG LEAVE_OUT="matplotlib contourpy cycler fonttools kiwisolver pillow pyparsing gymnasium watchfiles websockets"
RUN python3 -m venv /opt/ctpsrl
COPY . /src
# Libraries' test suites, C headers and Arrow's RPC are a good part of the size, and never loaded.
RUN /opt/ctpsrl/bin/pip install --no-cache-dir -c /src/constraints.txt /src \
    && /opt/ctpsrl/bin/pip uninstall --quiet --yes pip setuptools ${LEAVE_OUT} \
    && cd /opt/ctpsrl/lib/python3*/site-packages \
    && find numba numpy pyarrow scipy sklearn -type d -name tests -prune -exec rm -r {} + \
    && rm -r pyarrow/include pyarrow/*flight*

FROM ${BASE_IMAGE}
RUN useradd --uid 10001 --user-group --create-home ctpsrl \
    && install -d -o ctpsrl -g ctpsrl /data /var/cache/ctpsrl
COPY --from=build /opt/ctpsrl /opt/ctpsrl
# Numba uses what it has compiled only if the CPU's name matches.
ENV PATH=/opt/ctpsrl/bin:/usr/local/bin:/usr/bin:/bin \
    NUMBA_CACHE_DIR=/var/cache/ctpsrl \
    NUMBA_CPU_NAME=generic
USER 10001:10001
WORKDIR /data
RUN python -c "from ctpsrl.learners import tabular; from ctpsrl.agent import feature_model; tabular.warm_up(); feature_model.warm_up()"
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import httpx; httpx.get('http://127.0.0.1:8000/readyz', trust_env=False).raise_for_status()"]
ENTRYPOINT ["ctpsrl"]
CMD ["serve", "--host", "0.0.0.0"]
