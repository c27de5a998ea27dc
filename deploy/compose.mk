COMPOSE ?= docker compose
IMAGE := prism
PROFILE :=

.PHONY: passwords up down infra-up infra-down infra-clean infra-status infra-logs docker-build

up down infra-up infra-down infra-clean infra-status infra-logs: passwords

passwords: ## Put random passwords and an admin key for the containers in .env, where it has none
	@sh deploy/compose/passwords.sh

up: ## Run everything in containers; PROFILE=demo follows a simulated chain
	$(COMPOSE) $(PROFILE:%=--profile %) up --build --detach --wait

down: ## Stop and remove every container; the data stays
	$(COMPOSE) --profile '*' down

infra-up: ## Run only Kafka and PostgreSQL in containers, for `make run`
	$(COMPOSE) up --detach --wait kafka postgres

infra-down: ## Stop Kafka and PostgreSQL; the data stays
	$(COMPOSE) stop kafka postgres

infra-clean: ## Remove every container and DELETE all their data
	$(COMPOSE) --profile '*' down --volumes

infra-status: ## List the containers and their health
	$(COMPOSE) --profile '*' ps --all

infra-logs: ## Follow the containers' logs
	$(COMPOSE) --profile '*' logs --follow --tail 100

docker-build: ## Build the image; IMAGE= names it
	docker build --tag $(IMAGE) .
