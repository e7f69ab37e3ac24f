FROM python:3.14-slim-trixie

# cpu, or a CUDA build of torch such as cu130, which brings its own CUDA libraries.
ARG TORCH=cpu

COPY . /opt/photoz-torch
RUN pip install --no-cache-dir --constraint /opt/photoz-torch/constraints.txt torch \
        --index-url "https://download.pytorch.org/whl/${TORCH}" \
    && pip install --no-cache-dir --constraint /opt/photoz-torch/constraints.txt /opt/photoz-torch \
    && useradd --create-home --uid 1000 photoz \
    && install --directory --owner photoz /data

USER photoz
WORKDIR /data
ENTRYPOINT ["photoz"]
CMD ["--help"]
