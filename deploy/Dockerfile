# Two images, because Superset and Airflow need different versions of Python, SQLAlchemy and PyArrow.
FROM python:3.14-slim-bookworm AS airflow
RUN pip install --no-cache-dir "uv>=0.14,<0.15" \
    && useradd --create-home --uid 1000 ledger \
    && install -d -o ledger /state/airflow /state/ledger
ENV PATH=/venv/bin:$PATH UV_PROJECT_ENVIRONMENT=/venv UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
WORKDIR /app
COPY . .
RUN uv sync --locked --no-dev --extra celery --extra postgres
USER ledger

FROM python:3.11.14-slim-bookworm AS superset
RUN pip install --no-cache-dir "uv>=0.14,<0.15" \
    && useradd --create-home --uid 1000 ledger \
    && install -d -o ledger /state/superset
ENV PATH=/venv/bin:$PATH UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
WORKDIR /app
COPY deploy/superset-requirements.txt .
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/* \
    && uv venv /venv && uv pip install --python /venv -r superset-requirements.txt
USER ledger
