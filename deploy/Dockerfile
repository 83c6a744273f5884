# A worker process with the example team. Copy your own team in its place.
FROM python:3.12-slim
COPY pyproject.toml README.md LICENSE /chargehand/
COPY src /chargehand/src
RUN pip install --no-cache-dir "/chargehand[temporal]" && useradd --create-home worker
COPY examples/cluster /team
USER worker
WORKDIR /team
ENTRYPOINT ["chargehand"]
CMD ["work", "team.yaml"]
